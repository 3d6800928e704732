// Built against Plait 0.1, this wrote the files beside it. They must never be written again by a later version.

#include "run.h"

int main() {
  plait::ReleasedRun run(1);
  run.train(5);
  plait::io::Checkpoints(".").save(run.state(), {{"note", "five"}});
  run.train(5);
  plait::io::save("weights.safetensors", run.model);
}
