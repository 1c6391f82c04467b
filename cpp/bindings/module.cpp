#include "bindings/arrays.hpp"
#include "support/instruction_set.hpp"

PYBIND11_MODULE(_core, module) {
  module.doc() = "The compiled core of widelimit. _core.pyi describes it.";
  module.def("instruction_set", &widelimit::active_instruction_set_name);
  module.def("instruction_sets", &widelimit::supported_instruction_sets);
  module.def("force_instruction_set", &widelimit::force_instruction_set);
  widelimit::bindings::bind_curves(module);
  widelimit::bindings::bind_expectations(module);
  widelimit::bindings::bind_maps(module);
  widelimit::bindings::bind_training(module);
}
