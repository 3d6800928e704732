#pragma once

// All of the ops.

#include "plait/ops/collectives.h"
#include "plait/ops/convolution.h"
#include "plait/ops/creation.h"
#include "plait/ops/dlpack.h"
#include "plait/ops/dtypes.h"
#include "plait/ops/effects.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/parameters.h"
#include "plait/ops/printing.h"
#include "plait/ops/products.h"
#include "plait/ops/random.h"
#include "plait/ops/reductions.h"
#include "plait/ops/sorting.h"
