// From a batch to the shape of its graph.
#pragma once

#include "runtime/batch.h"

namespace framework {

// Whether it is a decoding step, or as small as one.
bool can_pad(const Batch& batch, const Cache& cache);

// Sets the sizes of `shape`, and its groups if `grouped`. If `padded`, each size is rounded up to one of a
// few, so that steps which differ a little have one shape, and the batch gets the rows that this adds.
void shape_batch(Batch& batch, const Cache& cache, bool grouped, bool padded, Shape& shape);

}  // namespace framework
