// The one header that a plugin's extension includes.
#pragma once

#include <nanobind/nanobind.h>

#include "framework/blocks.h"
#include "framework/encoder.h"
#include "framework/experts.h"
#include "framework/predictor.h"
#include "framework/recurrent.h"

namespace framework {

inline constexpr char kForwardCapsule[] = "framework.forward";

// A capsule rather than a bound type, so that plugins need not share the core's version of nanobind.
inline void bind_architecture(nanobind::module_& module, Forward forward) {
  module.attr("forward") = nanobind::capsule(reinterpret_cast<void*>(forward), kForwardCapsule);
}

}  // namespace framework
