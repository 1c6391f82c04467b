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
  Index first_row;  // where the tile's rows and columns start among the table's samples
  Index first_column;
  Matrix<T> rho;  // inner products before the input layer, and the CK after the last one
  Matrix<T> ntk;
  Matrix<T> gap;         // 1 - rho; may be empty when one call runs every layer
  Matrix<const T> lost;  // 1 - C and dC/drho, for a `given` layer (see kernel_layers.hpp)
  Matrix<const T> rate;
};

// Applies the recursion of some layers to a tile, in place. `layers` has a row of kLayerSettings
// numbers for each layer. `table` has kFieldCount rows for each layer, and a column for each
// sample. `last` says that the network ends with these layers. A tile with first_row equal to
// first_column is symmetric, and only its upper triangle is computed.
template <class T>
void advance_tile(Matrix<const double> layers, Matrix<const T> table, const Tile<T>& tile,
                  bool last, int threads);

// target = source^T. When they are the same square, the upper triangle is copied to the lower.
template <class T>
void mirror(Matrix<const T> source, Matrix<T> target);

// The values that closed_form_rows gives for each sample. The first three are kFirst, kSecond and
// kNormaliser of kernel_layers.hpp.
enum RowMoment : int {
  kRowFirst,
  kRowSecond,
  kRowNormaliser,
  kRowDeviation,     // of the activation
  kRowMeanShift,     // E sigma - sigma(0)
  kRowSlopeSquared,  // E sigma'^2
  kRowMomentCount
};

// Fills `moments`, with a row for each RowMoment and a column for each sample. `scales` holds the
// standard deviations of the samples' pre-activations.
void closed_form_rows(LayerKind kind, double parameter, std::span<const double> scales,
                      Matrix<double> moments);

}  // namespace widelimit
