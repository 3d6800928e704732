#pragma once

// All of Plait's public API.

#include "plait/runtime/remote.h"

#include "plait/runtime/disk_cache.h"
#include "plait/runtime/memory.h"
#include "plait/runtime/platforms.h"
#include "plait/runtime/profiler.h"
#include "plait/tensor/names.h"
#include "plait/tensor/tensor.h"
#include "plait/tensor/tree.h"
#include "plait/tensor/variable.h"

#include "plait/ops/ops.h"

#include "plait/tensor/wait.h"
#include "plait/transforms/control_flow.h"
#include "plait/transforms/custom_op.h"
#include "plait/transforms/data_parallel.h"
#include "plait/transforms/debug.h"
#include "plait/transforms/eagerly.h"
#include "plait/transforms/grad.h"
#include "plait/transforms/host_callback.h"
#include "plait/transforms/jit.h"
#include "plait/transforms/replicas.h"
#include "plait/transforms/vmap.h"

#include "plait/data/dataset.h"
#include "plait/image/image.h"
#include "plait/io/checkpoints.h"
#include "plait/io/idx.h"
#include "plait/io/npy.h"
#include "plait/io/safetensors.h"
#include "plait/io/state.h"
#include "plait/io/state_dict.h"
#include "plait/nn/nn.h"
#include "plait/saved/saved_function.h"
#include "plait/serve/evaluator.h"
#include "plait/serve/replay_buffer.h"
