#pragma once

namespace plait {

/// Gives the host memory that Plait keeps for reuse back to the system now. That also happens by itself to whatever
/// has been unused for three seconds. Any thread may call this at any time, and tensors are not affected.
void release_idle_memory();

}  // namespace plait
