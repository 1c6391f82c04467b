// Deterministic training and test curves on the Gaussian mixture (docs/formulas.md).
#pragma once

#include <span>

#include "support/matrix.hpp"

namespace widelimit {

// The columns of `problems`, which has a row for each problem. The alphas and betas are the
// coefficients of the CK and the NTK, and kRatio is n/p.
enum Parameter : int {
  kAlpha0,
  kAlpha1,
  kCkConstant,
  kBeta0,
  kBeta1,
  kConstantEigenvalue,
  kRatio,
  kSnr,
  kLr,
  kRidge,
  kParameterCount
};

// The curves that are computed for each problem. kSpread is V in docs/formulas.md.
enum Output : int {
  kTrainLoss,
  kTestLoss,
  kTestError,
  kEnsembleError,
  kLabelsTerm,
  kInitTerm,
  kSpikeTerm,
  kSpread,
  kOutputCount
};

// Row (output * problems + problem) of `curves` gets that output at every step, and `errors` the
// estimated relative error of each problem's integrals.
void asymptotic_curves(Matrix<const double> problems, std::span<const double> steps, bool discrete,
                       double rtol, int threads, Matrix<double> curves, std::span<double> errors);

}  // namespace widelimit
