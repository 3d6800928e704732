#include "runtime/preparation.h"

#include <algorithm>
#include <atomic>

#include "base/immortal.h"
#include "passes/passes.h"

namespace plait::runtime {
namespace {

std::atomic<std::uint64_t> contents_seen = 0;

std::uint64_t number_of(const Buffer* buffer) { return buffer->contents().number(); }

/// Enough for the few networks of one architecture that play each other, or for the blocks of one that share a
/// function.
std::size_t most_versions(const ir::Program& program) {
  std::size_t bytes_each = 1;
  for (const Type& type : program.result_types()) bytes_each += type.bytes();
  return std::clamp<std::size_t>((512 << 20) / bytes_each, 8, 128);
}

/// Computing fewer bytes than this again takes less time than compiling a program that leaves them out.
constexpr std::size_t worth_leaving_out = 1 << 20;

ir::ProgramPtr with_only(const ir::Program& program, const std::vector<bool>& wanted) {
  ir::Builder builder;
  const ir::Values all = builder.splice(program, builder.parameters(program.parameter_types()));
  ir::Values results;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (wanted[i]) results.push_back(all[i]);
  }
  return passes::remove_dead_code(*builder.finish(std::move(results)));
}

/// Where the values of a recipe are listed. Those of constants alone share one list.
Contents& first_source(const Recipe& recipe, Buffers weights) {
  return recipe.weights.empty() ? detail::immortal<Contents>() : weights[recipe.weights.front()]->contents();
}

}  // namespace

Contents& Buffer::contents() const {
  Contents* known = contents_.load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  auto made = std::make_unique<Contents>();
  return contents_.compare_exchange_strong(known, made.get(), std::memory_order_acq_rel) ? *made.release() : *known;
}

void Buffer::drop_contents() { delete contents_.exchange(nullptr); }

Contents::Contents() : number_(contents_seen.fetch_add(1, std::memory_order_relaxed)) {}

Contents::~Contents() {
  for (const auto& user : users_) {
    if (const auto preparation = user.lock()) preparation->forget(number_);
  }
}

void Contents::tell_at_end(const std::weak_ptr<Preparation>& preparation) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(users_, [&](const auto& user) { return user.expired() || user.lock() == preparation.lock(); });
  users_.push_back(preparation);
}

PreparedValuePtr Contents::intern(const PreparedValuePtr& wanted) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(values_, [](const auto& value) { return value.expired(); });
  for (const auto& listed : values_) {
    PreparedValuePtr value = listed.lock();
    if (value && value->sources == wanted->sources && value->device == wanted->device &&
        *value->program == *wanted->program && !value->buffer->has_failed()) {
      return value;
    }
  }
  if (wanted->buffer) values_.push_back(wanted);
  return wanted;
}

Preparation::Preparation(ir::ProgramPtr program, std::vector<Recipe> recipes, Device device)
    : program_(std::move(program)),
      recipes_(std::move(recipes)),
      device_(device),
      whole_(device.backend().compile(program_, {.devices = {device}})) {}

Preparation::VersionPtr Preparation::for_weights(Buffers weights) {
  if (observer != nullptr) (*observer)(*this, weights);
  {
    auto& shard = used_.own();
    const std::scoped_lock lock(shard.lock);
    if (VersionPtr version = find(shard, weights)) return version;
  }
  if (VersionPtr version = find_kept(weights)) return version;
  const std::scoped_lock preparing(preparing_);
  if (VersionPtr version = find_kept(weights)) return version;
  VersionPtr version = prepare(weights);
  for (const Buffer* buffer : weights) buffer->contents().tell_at_end(weak_from_this());
  keep(version);
  return version;
}

Preparation::VersionPtr Preparation::find(const Versions& versions, Buffers weights) const {
  const auto has_failed = [](const PreparedValuePtr& value) { return value->buffer->has_failed(); };
  const auto found = std::find_if(versions.list.rbegin(), versions.list.rend(), [&](const VersionPtr& version) {
    return std::ranges::equal(version->sources, weights, {}, {}, number_of) &&
           (is_on_host() || std::ranges::none_of(version->values, has_failed));
  });
  return found == versions.list.rend() ? nullptr : *found;
}

Preparation::VersionPtr Preparation::find_kept(Buffers weights) {
  const std::scoped_lock lock(mutex_);
  VersionPtr version = find(kept_, weights);
  if (!version) return nullptr;
  auto& shard = used_.own();
  const std::scoped_lock own(shard.lock);
  shard.list.push_back(detail::with_own_count(version));
  return version;
}

Preparation::VersionPtr Preparation::prepare(Buffers weights) {
  auto version = std::make_shared<Version>();
  for (const Buffer* buffer : weights) version->sources.push_back(number_of(buffer));
  std::vector<bool> is_missing;
  for (const Recipe& recipe : recipes_) {
    auto wanted = std::make_shared<PreparedValue>(recipe.program, std::vector<std::uint64_t>(), device_);
    for (const std::size_t i : recipe.weights) wanted->sources.push_back(version->sources[i]);
    is_missing.push_back(version->values.emplace_back(first_source(recipe, weights).intern(wanted)) == wanted);
  }
  std::vector<Ref<Buffer>> results = compute(weights, is_missing);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!is_missing[i]) continue;
    auto computed = std::make_shared<PreparedValue>(*version->values[i]);
    computed->buffer = std::move(results[i]);
    version->values[i] = first_source(recipes_[i], weights).intern(computed);
  }
  return version;
}

std::vector<Ref<Buffer>> Preparation::compute(Buffers weights, const std::vector<bool>& wanted) {
  std::vector<Ref<Buffer>> results(wanted.size());
  std::vector<std::size_t> positions;
  std::size_t unwanted_bytes = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i]) positions.push_back(i);
    unwanted_bytes += wanted[i] ? 0 : program_->type(program_->results()[i]).bytes();
  }
  if (positions.empty()) return results;
  // Other devices take far longer to compile than to prepare.
  if (!is_on_host() || unwanted_bytes < worth_leaving_out) {
    whole_->run(weights, results, nullptr);
    return results;
  }
  if (part_results_ != wanted) {
    part_ = device_.backend().compile(with_only(*program_, wanted), {.devices = {device_}});
    part_results_ = wanted;
  }
  std::vector<Ref<Buffer>> some(positions.size());
  part_->run(weights, some, nullptr);
  for (std::size_t i = 0; i < some.size(); ++i) results[positions[i]] = std::move(some[i]);
  return results;
}

void Preparation::keep(const VersionPtr& version) {
  VersionPtr oldest;
  const std::scoped_lock lock(mutex_);
  kept_.list.push_back(version);
  if (kept_.list.size() > most_versions(*program_)) oldest = remove(kept_.list.begin());
}

void Preparation::forget(std::uint64_t contents) {
  // A destructor calls this, so it takes one version at a time rather than allocate a list of them.
  const auto is_derived = [&](const VersionPtr& version) { return std::ranges::count(version->sources, contents) > 0; };
  for (;;) {
    VersionPtr dropped;
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(kept_.list, is_derived);
    if (found == kept_.list.end()) return;
    dropped = remove(found);
  }
}

Preparation::VersionPtr Preparation::remove(std::vector<VersionPtr>::iterator kept) {
  VersionPtr version = std::move(*kept);
  kept_.list.erase(kept);
  used_.for_each([&](Versions& shard) { std::erase(shard.list, version); });
  return version;
}

}  // namespace plait::runtime
