"""From a data frame to a data set. These modules load pandas, so they are imported late."""
