// ggml's attention reads whole pages, and hides cells by adding minus infinity to their scores, which does
// not hide a NaN or an infinity. So a cell that a sequence's attention reads holds its own values, or zeros.
#pragma once

#include "runtime/batch.h"

namespace framework {

// Zeroes what other sequences have left in the cells that these groups will read.
void blank_hidden_cells(const Batch& batch, std::span<const SpanGroup> groups, Cache& cache);

}  // namespace framework
