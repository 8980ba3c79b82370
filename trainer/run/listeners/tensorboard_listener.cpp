#include "trainer/run/listeners/tensorboard_listener.h"

#include <cmath>

#include "io/console/line.h"

namespace tutti {

void TensorBoardListener::on_iteration(const IterationReport& report) {
  iteration_ = report.iteration;
  timing_ += report.timing;
  // The loss of all ranks is known only at a period's end, which need not fall on the period.
  if (report.averaged_score && periods_.loss.has_come_since(loss_written_, iteration_)) {
    file_.write(iteration_, {{"train/loss", report.averaged_score},
                             {"train/learning_rate", report.learning_rate},
                             {"train/drift", report.drift}});
    write_losses(iteration_, "train", report.losses);
    loss_written_ = iteration_;
  }
  const auto has_room = [&](std::int64_t last) {
    return !periods_.loss.thins_out() || periods_.loss.has_come_since(last, iteration_);
  };
  if ((report.gradient_norm || report.update_norm) && has_room(norms_written_)) {
    file_.write(iteration_, {{"train/gradient_norm", report.gradient_norm}, {"train/update_norm", report.update_norm}});
    norms_written_ = iteration_;
  }
  if (iteration_ % periods_.speed == 0 && has_room(speed_written_)) write_speed();
  if (since_flush_.seconds() < 1) return;
  file_.flush();
  since_flush_.lap();
}

void TensorBoardListener::on_validation(const ValidationReport& report) {
  file_.write(report.iteration, {{"validation/loss", report.loss},
                                 {"validation/accuracy", report.accuracy},
                                 {"validation/perplexity", report.perplexity},
                                 {"validation/mean_iou", report.mean_iou}});
  write_losses(report.iteration, "validation", report.losses());
  for (const NamedScore& score : report.metrics) {
    if (std::isfinite(score.value))
      file_.write(report.iteration, {{Line().add("validation/{}", score.name).view(), score.value}});
  }
}

void TensorBoardListener::write_losses(std::int64_t step, std::string_view split, std::span<const NamedLoss> losses) {
  for (const auto& [name, mean] : losses) {
    if (mean) file_.write(step, {{Line().add("{}/loss/{}", split, name).view(), mean}});
  }
}

void TensorBoardListener::on_end(const EndReport& /*report*/) {
  if (iteration_ > speed_written_) write_speed();
  file_.flush();
}

void TensorBoardListener::write_speed() {
  const auto samples = static_cast<double>(order_.batch(iteration_ - 1).end - order_.batch(speed_written_).begin);
  const double to_mean_ms = 1000 / static_cast<double>(iteration_ - speed_written_);
  const double wait = std::min(timing_.wait, timing_.sync);
  file_.write(iteration_, {{"speed/samples_per_second", samples / timing_.iteration},
                           {"speed/iteration_ms", timing_.iteration * to_mean_ms},
                           {"speed/etl_ms", timing_.etl * to_mean_ms},
                           {"speed/compute_ms", timing_.compute * to_mean_ms},
                           {"speed/wait_ms", wait * to_mean_ms},
                           {"speed/transfer_ms", (timing_.sync - wait) * to_mean_ms}});
  speed_written_ = iteration_;
  timing_ = {};
}

}  // namespace tutti
