#pragma once

#include "trainer/compile/resolved_run.h"
#include "trainer/run/run_data.h"

namespace tutti {

// Builds the model for the data's shapes, and has each field read as the model and the losses need it. Rejects what
// does not fit together.
ResolvedRun resolve_run(std::shared_ptr<const RunSpec> shared_spec, RunData& data, const RankSetting& setting,
                        const io::Progress& start = {});

// Rejects an image that crops and flips would leave where it was.
void check_moves_along(const io::Split& split, std::size_t index, bool is_image);

// Rejects a split's targets or sample weights that do not suit this output. Gives their shapes as the loss reads them.
Shape fit_targets(const io::Split& split, const LossSpec& loss, const Model::Output& output);
Shape fit_weights(const io::Split& split, std::size_t field, const LossSpec& loss, const Shape& targets);

}  // namespace tutti
