#pragma once

namespace framework {

// The values are those of framework.plugin.Activation, so a setting can be cast to one.
enum class Activation { kNone, kSilu, kGeluTanh, kGeluErf, kRelu, kReluSquared, kTanh, kSigmoid };

}  // namespace framework
