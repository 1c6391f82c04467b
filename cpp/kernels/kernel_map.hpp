// The fused element-wise map from a tile of inner products to a tile of both kernels.
#pragma once

#include <array>
#include <span>

#include "formulas/kernel_layers.hpp"
#include "support/matrix.hpp"

namespace widelimit {

constexpr std::array<const char*, 8> kLayerNames{"input", "given", "linear", "hinge",
                                                 "erf",   "gelu",  "sin",    "cos"};

template <class T>
struct Tile {
  Index first_row;  // positions in the table of rows
  Index first_column;
  Matrix<T> rho;  // inner products before the input layer, and the CK after the last one
  Matrix<T> ntk;
  Matrix<T> gap;         // may be empty when one call runs every layer
  Matrix<const T> lost;  // for a `given` layer
  Matrix<const T> rate;
};

// `layers` has a row of kLayerSettings numbers for each layer, and `table` has
// kFieldCount rows for each. `last` says that the network ends with these layers. A tile
// whose first row is its first column is symmetric, and only its upper triangle is computed.
template <class T>
void advance_tile(Matrix<const double> layers, Matrix<const T> table, const Tile<T>& tile,
                  bool last, int threads);

// target = source^T. When they are the same square, the upper triangle is copied to the lower.
template <class T>
void mirror(Matrix<const T> source, Matrix<T> target);

// What a closed-form layer does to rows whose pre-activations have the given standard deviations.
enum RowMoment : int {
  kRowFirst,
  kRowSecond,
  kRowNormaliser,
  kRowDeviation,     // of the activation
  kRowMeanShift,     // E sigma - sigma(0)
  kRowSlopeSquared,  // E sigma'^2
  kRowMomentCount
};

void closed_form_rows(LayerKind kind, double parameter, std::span<const double> scales,
                      Matrix<double> moments);

}  // namespace widelimit
