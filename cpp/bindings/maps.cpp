

#include "bindings/arrays.hpp"
#include "kernels/kernel_map.hpp"
#include "kernels/mehler.hpp"
#include "kernels/tile_product.hpp"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace widelimit::bindings {
namespace {

template <class T>
Matrix<T> optional_like(const MaybeArray& array, Index rows, Index columns) {
  return array ? matrix<T>(*array, rows, columns) : Matrix<T>{};
}

void advance(const Input& layers, const py::array& table, Index first_row, Index first_column,
             const py::array& rho, const py::array& ntk, const MaybeArray& gap,
             const MaybeArray& lost, const MaybeArray& rate, bool last, int threads) {
  const auto program = matrix<const double>(layers, kAny, kLayerSettings);
  require(program.rows > 0, "there are no layers");
  require(lost.has_value() == rate.has_value(), "lost and rate go together");
  for (Index l = 0; l < program.rows; ++l) {
    checked_enum<LayerKind>(program[l][0], kLayerNames);
  }
  with_precision(table, [&]<class T>(T) {
    const auto fields = matrix<const T>(table, program.rows * kFieldCount);
    const auto correlations = matrix<T>(rho);
    const Index rows = correlations.rows;
    const Index columns = correlations.columns;
    require(first_row >= 0 && first_row <= fields.columns - rows && first_column >= 0 &&
                first_column <= fields.columns - columns,
            "the tile lies outside the table");
    const Tile<T> tile{first_row,
                       first_column,
                       correlations,
                       matrix<T>(ntk, rows, columns),
                       optional_like<T>(gap, rows, columns),
                       optional_like<const T>(lost, rows, columns),
                       optional_like<const T>(rate, rows, columns)};
    const py::gil_scoped_release unlocked;
    advance_tile(program, fields, tile, last, threads);
  });
}

void mirror_array(const py::array& source, const py::array& target) {
  with_precision(source, [&]<class T>(T) {
    const auto from = matrix<const T>(source);
    const auto to = matrix<T>(target, from.columns, from.rows);
    require(from.data != to.data || from.rows == from.columns, "only a square mirrors in place");
    const py::gil_scoped_release unlocked;
    mirror(from, to);
  });
}

using Placement = std::tuple<py::array, Index, Index, bool, bool>;

void multiply(const std::vector<Placement>& placements, const py::array& vectors,
              const py::array& result, int threads) {
  with_precision(vectors, [&]<class T>(T) {
    const auto inputs = matrix<const T>(vectors);
    const auto outputs = matrix<double>(result, inputs.rows);
    std::vector<PlacedTile<T>> tiles;
    for (const auto& [array, row, column, direct, transposed] : placements) {
      const auto values = matrix<const T>(array);
      const bool as_it_is =
          row <= outputs.columns - values.rows && column <= inputs.columns - values.columns;
      const bool turned =
          row <= inputs.columns - values.rows && column <= outputs.columns - values.columns;
      require(row >= 0 && column >= 0 && (as_it_is || !direct) && (turned || !transposed),
              "a tile lies outside the vectors");
      tiles.push_back({values, row, column, direct, transposed});
    }
    const py::gil_scoped_release unlocked;
    multiply_tiles<T>(tiles, inputs, threads, outputs);
  });
}

// Returns freed memory to the system. glibc otherwise keeps freed arrays of up to 32 MB for reuse,
// which a small memory budget cannot afford.
void release_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

py::object rows_of_layer(int kind, double parameter, const Input& scales) {
  const auto checked = checked_enum<LayerKind>(kind, kLayerNames);
  require(checked >= LayerKind::linear, "the layer has no closed form");
  const auto values = flat<const double>(scales);
  py::object moments = new_matrix(kRowMomentCount, length(values));
  closed_form_rows(checked, parameter, values, matrix<double>(moments));
  return moments;
}

Index series(const py::array& rho, const py::array& row_terms, const py::array& row_reach,
             const py::array& column_terms, const py::array& column_reach,
             const std::vector<Index>& levels, const py::array& lost, const py::array& rate,
             int threads) {
  require(!levels.empty() && levels.front() > 0 && std::is_sorted(levels.begin(), levels.end()),
          "the levels must be positive and ascending");
  return with_precision(rho, [&]<class T>(T) {
    const auto tile = matrix<const T>(rho);
    const auto side = [&](const py::array& terms, const py::array& reach, Index count) {
      return SeriesRows<T>{matrix<const T>(terms, count, levels.back()),
                           matrix<const T>(reach, count, length(levels))};
    };
    const auto rows = side(row_terms, row_reach, tile.rows);
    const auto columns = side(column_terms, column_reach, tile.columns);
    const auto losses = matrix<T>(lost, tile.rows, tile.columns);
    const auto rates = matrix<T>(rate, tile.rows, tile.columns);
    const py::gil_scoped_release unlocked;
    return mehler_series<T>(tile, rows, columns, levels, threads, losses, rates);
  });
}

}  // namespace

void bind_maps(py::module_& module) {
  module.attr("LAYERS") = py::tuple(py::cast(kLayerNames));

  module.def("release_memory", &release_memory);
  module.def("advance", &advance);
  module.def("mirror", &mirror_array);
  module.def("multiply_tiles", &multiply);
  module.def("closed_form_rows", &rows_of_layer);
  module.def("mehler_series", &series);
}

}  // namespace widelimit::bindings
