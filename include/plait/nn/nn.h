#pragma once

// The training kit. Layers, optimizers and metrics are trees of variables, and copies of one share them. `clone`
// makes one that does not.

#include "plait/nn/activations.h"
#include "plait/nn/attention.h"
#include "plait/nn/copying.h"
#include "plait/nn/initializers.h"
#include "plait/nn/layers.h"
#include "plait/nn/losses.h"
#include "plait/nn/metrics.h"
#include "plait/nn/normalization.h"
#include "plait/nn/optimizers.h"
#include "plait/nn/parameters.h"
#include "plait/nn/precision.h"
#include "plait/nn/recurrent.h"
