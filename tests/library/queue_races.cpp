// The predictor's queue under ThreadSanitizer. Where the order matters, the main thread is the worker.
#include <array>
#include <numeric>
#include <thread>

#include "tests/library/check.h"
#include "trainer/api/batch_queue.h"

namespace {

using Queue = tutti::BatchQueue<std::vector<int>*>;
using Batch = std::vector<Queue::Piece>;

// Doubles the values. A negative one is bad input.
std::vector<std::int64_t> work(Queue& queue, Batch& batch) {
  std::vector<std::int64_t> sizes;
  for (Queue::Piece& piece : batch) {
    for (std::int64_t i = piece.samples.begin; i < piece.samples.end; ++i) {
      int& value = (**piece.payload)[i];
      if (value < 0) piece.error = std::make_exception_ptr(value);
      value *= 2;
    }
    sizes.push_back(piece.samples.size());
  }
  queue.finish(batch);
  return sizes;
}

void expect_batch(Queue& queue, const std::vector<std::int64_t>& sizes, const char* claim) {
  Batch batch;
  check(queue.take(batch) && work(queue, batch) == sizes, claim);
}

void call(Queue& queue, int samples, int value) {
  std::vector<int> values(samples, value);
  try {
    check(queue.submit(&values, samples), "a queue with room accepts");
    check(value >= 0 && values == std::vector(samples, 2 * value), "a caller gets its own results");
  } catch (int) {
    check(value < 0, "only the caller with bad input fails");
  }
}

// Returns once the call waits.
std::jthread caller(Queue& queue, int samples, int value = 1) {
  const std::size_t before = queue.waiting();
  std::jthread thread(call, std::ref(queue), samples, value);
  while (queue.waiting() == before) std::this_thread::yield();
  return thread;
}

void batches_follow_the_rules() {
  Queue queue(4, 3);
  {
    const std::jthread lone = caller(queue, 1);
    expect_batch(queue, {1}, "a lone request runs alone");
  }
  {
    const std::array threads{caller(queue, 1, 5), caller(queue, 2, -1), caller(queue, 2, 7)};
    check(!queue.submit(nullptr, 1), "a full queue refuses");
    expect_batch(queue, {1, 2, 1}, "waiting requests merge up to the limit");
    expect_batch(queue, {1}, "the rest follows");
  }
  {
    const std::array threads{caller(queue, 9), caller(queue, 1)};
    expect_batch(queue, {4}, "a long request is cut");
    expect_batch(queue, {1, 3}, "a short one does not wait for all of it");
    expect_batch(queue, {2}, "the rest follows");
  }
  {
    const std::jthread failing = caller(queue, 100, -1);
    expect_batch(queue, {4}, "a bad request is cut too");
    check(queue.waiting() == 0, "and the rest of it is dropped");
  }
  const std::jthread waiting = caller(queue, 2);
  queue.close();
  check(!queue.submit(nullptr, 1), "a closed queue refuses");
  expect_batch(queue, {2}, "what it had accepted is still done");
  Batch batch;
  check(!queue.take(batch), "then the workers leave");
}

void many_callers_and_workers() {
  constexpr int kCallers = 8;
  constexpr std::int64_t kLimit = 5;
  Queue queue(kLimit, kCallers);
  const auto serve = [&] {
    for (Batch batch; queue.take(batch);) {
      const std::vector<std::int64_t> sizes = work(queue, batch);
      check(std::reduce(sizes.begin(), sizes.end()) <= kLimit, "no batch passes the limit");
    }
  };
  const std::array workers{std::jthread(serve), std::jthread(serve), std::jthread(serve)};
  std::vector<std::jthread> callers(kCallers);
  for (int index = 0; std::jthread & thread : callers) {
    thread = std::jthread([&queue, own = index++] {
      for (int turn = 0; turn < 200; ++turn) call(queue, 1 + (turn + own) % 13, turn % 7 == own ? -1 : turn + own);
    });
  }
  callers.clear();
  queue.close();
}

}  // namespace

int main() {
  batches_follow_the_rules();
  many_callers_and_workers();
  std::puts("passed");
}
