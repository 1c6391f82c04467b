option(WIDELIMIT_WERROR "Treat compiler warnings as errors" OFF)
option(WIDELIMIT_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

function(widelimit_set_flags target)
  set_target_properties(${target} PROPERTIES CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON
                        CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR MSVC)
    message(FATAL_ERROR "widelimit's core uses vector extensions, so it needs GCC or clang, not "
                        "${CMAKE_CXX_COMPILER_ID}. Point the environment variable CXX to one.")
  endif()
  # These let loops vectorise without reordering arithmetic, as -ffast-math would. There is no
  # -march: cpp/support/instruction_set.hpp chooses at run time. -fopenmp-simd links no OpenMP runtime.
  target_compile_options(${target} PRIVATE -fno-math-errno -fno-trapping-math -ffp-contract=fast
                         -fopenmp-simd -Wall -Wextra -Wpedantic -Wshadow)
  if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
    # A request to vectorise that the baseline instruction set cannot meet is no fault.
    target_compile_options(${target} PRIVATE -Wno-pass-failed)
  endif()
  if(WIDELIMIT_WERROR)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
  if(WIDELIMIT_SANITIZE)
    set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
    target_compile_options(${target} PRIVATE ${sanitizers} -O1 -fno-omit-frame-pointer)
    target_link_options(${target} PRIVATE ${sanitizers})
  endif()
endfunction()
