#include "trainer/run/final_weights.h"

#include "io/checkpoint/checkpoint_folder.h"
#include "io/checkpoint/run_files.h"
#include "io/weights/model_weights.h"
#include "trainer/compile/saved_tensor.h"
#include "trainer/run/validation.h"

namespace tutti {

class FinalWeights::BestKeeper : public Listener {
 public:
  explicit BestKeeper(FinalWeights& owner) : owner_(owner) {}

  void on_iteration(const IterationReport& /*report*/) override {}
  void on_end(const EndReport& /*report*/) override {}

  void on_validation(const ValidationReport& report) override {
    if (!track_best(owner_.spec_.stop, report, progress_)) return;
    owner_.write_present(owner_.best_.emplace(weights_file(owner_.spec_.output)).path());
  }

 private:
  FinalWeights& owner_;
  io::Progress progress_;
};

void FinalWeights::listen(Listeners& listeners) {
  if (spec_.stop.patience && !spec_.checkpoint.enabled) listeners.push_back(std::make_unique<BestKeeper>(*this));
}

void FinalWeights::write(const io::Progress& end) {
  if (best_) {
    best_->commit();
  } else if (spec_.stop.patience && end.best_iteration > 0 && end.best_iteration < end.iteration) {
    write_from_checkpoint(end.best_iteration);
  } else {
    write_present(weights_file(spec_.output));
  }
  std::filesystem::remove(previous_weights_file(spec_.output));
}

void FinalWeights::write_present(const std::filesystem::path& path) {
  const ReplicaLayout& layout = session_.plan().layout;
  save_weights(layout.state, path, [&](StateTensor piece) {
    if (spec_.ema && piece.place.region == Region::parameters) piece.place.offset += layout.ema_offset();
    return session_.replica().fetch(piece);
  });
}

void FinalWeights::write_from_checkpoint(std::int64_t iteration) {
  const io::CheckpointReader checkpoint(io::CheckpointFolder(spec_.output).file(iteration));
  checkpoint.verify();
  save_checkpoint_weights(session_.plan().layout.state, checkpoint, weights_file(spec_.output));
}

void save_checkpoint_weights(const ParameterStore& state, const io::CheckpointReader& checkpoint,
                             const std::string& path) {
  std::map<std::string, Shape> shapes;
  for (const StateTensor& tensor : state.tensors()) shapes[tensor.name] = tensor.type.shape;
  // A tensor's pieces are asked for in order, and again for each alias.
  std::map<std::string, std::int64_t> rows_done;
  save_weights(state, path, [&](const StateTensor& piece) {
    std::int64_t& done = rows_done[piece.name];
    std::vector<double> values(piece.type.count());
    checkpoint.read(scored_name(checkpoint, piece.name), shapes.at(piece.name), DType::f64,
                    {done, done + piece.type.shape[0]}, values.data());
    done = (done + piece.type.shape[0]) % shapes.at(piece.name)[0];
    return values;
  });
}

}  // namespace tutti
