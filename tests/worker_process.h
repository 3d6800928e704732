#pragma once

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <string>
#include <vector>

#include "plait/base/error.h"

namespace plait {

/// `plait worker` on a loopback port that the system picks. It ends with this object, or with the thread that made it.
class WorkerProcess {
 public:
  /// `settings` are its environment's variables, as NAME=VALUE. Throws if the worker does not start.
  explicit WorkerProcess(const std::filesystem::path& program, const std::vector<std::string>& options = {},
                         const std::vector<std::string>& settings = {}, const std::string& listen = "127.0.0.1:0") {
    std::vector<const char*> command = {"env", "-u", "PLAIT_TOKEN"};
    for (const std::string& setting : settings) command.push_back(setting.c_str());
    command.insert(command.end(), {program.c_str(), "worker", "--listen", listen.c_str()});
    for (const std::string& option : options) command.push_back(option.c_str());
    if (std::ranges::count(options, "--devices") == 0) command.insert(command.end(), {"--devices", "cpu"});
    command.push_back(nullptr);

    int ends[2];
    id_ = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (id_ < 0) fail("cannot start a process");
    if (id_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      dup2(ends[1], STDOUT_FILENO);
      execvp(command[0], const_cast<char**>(command.data()));
      _exit(127);
    }
    close(ends[1]);
    for (char letter = 0; read(ends[0], &letter, 1) == 1 && letter != ' ';) address_ += letter;
    close(ends[0]);
    if (address_.empty()) fail("the worker ended with the status ", WEXITSTATUS(end(SIGKILL)));
  }
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess() { end(SIGKILL); }

  /// "grpc://127.0.0.1:port".
  const std::string& address() const { return address_; }

  pid_t id() const { return id_; }

  /// Returns once all of its threads have stopped.
  void stop() const {
    kill(id_, SIGSTOP);
    waitpid(id_, nullptr, WUNTRACED);
  }

  /// Sends a signal that ends it, and returns its status.
  int end(int signal) {
    int status = 0;
    if (id_ > 0 && kill(id_, signal) == 0) waitpid(id_, &status, 0);
    id_ = 0;
    return status;
  }

 private:
  pid_t id_ = 0;
  std::string address_;
};

}  // namespace plait
