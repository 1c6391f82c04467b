// Every check of an array's rank, shape, strides and alignment is here.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <type_traits>

#include "support/matrix.hpp"

namespace widelimit::bindings {

namespace py = pybind11;

// Copied when it is not already contiguous float64.
using Input = py::array_t<double, py::array::c_style | py::array::forcecast>;

using MaybeArray = std::optional<py::array>;

inline void require(bool condition, const char* message) {
  if (!condition) {
    throw std::invalid_argument(message);
  }
}

// Returns the array's data, after checking its dtype and alignment. Unless T is const, the array
// must also be writeable.
template <class T>
T* elements(const py::array& array) {
  require(py::isinstance<py::array_t<std::remove_const_t<T>>>(array),
          "an array has the wrong dtype");
  require(reinterpret_cast<std::uintptr_t>(array.data()) % alignof(T) == 0,
          "an array is misaligned");
  if constexpr (std::is_const_v<T>) {
    return static_cast<T*>(array.data());
  } else {
    require(array.writeable(), "an output array is read-only");
    return static_cast<T*>(py::array(array).mutable_data());
  }
}

template <class T>
std::span<T> flat(const py::array& array) {
  require((static_cast<unsigned>(array.flags()) & unsigned{py::array::c_style}) != 0,
          "an array is not contiguous");
  return {elements<T>(array), static_cast<std::size_t>(array.size())};
}

constexpr Index kAny = -1;  // in place of an expected size, accepts any

template <class T>
Matrix<T> matrix(const py::array& array, Index rows = kAny, Index columns = kAny) {
  require(array.ndim() == 2, "an array is not two-dimensional");
  require(
      (rows == kAny || array.shape(0) == rows) && (columns == kAny || array.shape(1) == columns),
      "an array has the wrong shape");
  T* data = elements<T>(array);
  constexpr auto size = static_cast<Index>(sizeof(T));
  if (array.size() == 0) {
    return {data, array.shape(0), array.shape(1), 0};
  }
  require((array.shape(1) == 1 || array.strides(1) == size) && array.strides(0) % size == 0,
          "an array's rows are not contiguous");
  return {data, array.shape(0), array.shape(1), array.strides(0) / size};
}

// Returns a view of an array of shape (copies, rows, columns). If T is const, the array may instead
// have a single copy, which all `copies` then share.
template <class T>
Stack<T> stack(const py::array& array, Index copies = kAny, Index rows = kAny,
               Index columns = kAny) {
  require(array.ndim() == 3 && array.size() > 0, "an array is empty or not three-dimensional");
  const bool shared = std::is_const_v<T> && array.shape(0) == 1;
  require((copies == kAny || array.shape(0) == copies || shared) &&
              (rows == kAny || array.shape(1) == rows) &&
              (columns == kAny || array.shape(2) == columns),
          "an array has the wrong shape");
  const auto stride = [&](int axis) {
    constexpr auto size = static_cast<Index>(sizeof(T));
    require(array.strides(axis) % size == 0, "an array is misaligned");
    return array.strides(axis) / size;
  };
  return {elements<T>(array),     array.shape(0), array.shape(1), array.shape(2),
          shared ? 0 : stride(0), stride(1),      stride(2)};
}

// Like `stack`, but the array must be contiguous.
template <class T>
Stack<T> whole_stack(const py::array& array, Index copies = kAny, Index rows = kAny,
                     Index columns = kAny) {
  flat<T>(array);
  return stack<T>(array, copies, rows, columns);
}

template <class T = double>
py::array_t<T> new_matrix(Index rows, Index columns) {
  return py::array_t<T>({static_cast<py::ssize_t>(rows), static_cast<py::ssize_t>(columns)});
}

inline py::array_t<double> copy_of(std::span<const double> values) {
  return py::array_t<double>(static_cast<py::ssize_t>(values.size()), values.data());
}

// Calls `body` with a value of the array's floating type.
template <class Body>
auto with_precision(const py::array& array, const Body& body) {
  return py::isinstance<py::array_t<float>>(array) ? body(0.0F) : body(0.0);
}

template <class Enum, class Names>
Enum checked_enum(double code, const Names& names) {
  require(code >= 0 && code < static_cast<double>(names.size()), "unknown formula");
  return static_cast<Enum>(static_cast<int>(code));
}

void bind_curves(py::module_& module);
void bind_expectations(py::module_& module);
void bind_maps(py::module_& module);
void bind_training(py::module_& module);

}  // namespace widelimit::bindings
