#pragma once

#include <CLI/CLI.hpp>

#include "trainer/cli/commands.h"

// Only main.cpp includes this, since CLI11 is slow to compile.
namespace tutti {

inline void add_split_option(CLI::App& command, std::string& split) {
  command.add_option("--split", split, "Which samples (default: train)")->check(CLI::IsMember({"train", "validation"}));
}

inline void add_preview_flags(CLI::App& command, PreviewOptions& options) {
  const CLI::Validator is_count = CLI::Range(std::int64_t{1}, kMaxElements).description("");
  command.add_option("--out", options.out, "An HDF5 file, or FILE.html for a page with pictures")
      ->type_name("FILE")
      ->required();
  add_split_option(command, options.split);
  command.add_option("--epochs", options.epochs, "How many epochs (default: 1)")->check(is_count);
  command.add_option("--limit", options.limit, "At most this many samples (default: all, or 16 on a page)")
      ->check(is_count);
  command.add_flag("--overwrite", options.overwrite, "Replace the file if it exists");
}

inline void add_feed_flags(CLI::App& command, FeedOptions& options) {
  constexpr int kMostRanks = 1 << 20;
  add_split_option(command, options.split);
  command.add_option("--rank", options.place.rank, "Whose part of each batch")->check(CLI::Range(0, kMostRanks));
  command.add_option("--ranks", options.place.ranks, "The ranks of the job")->check(CLI::Range(1, kMostRanks));
  command.add_option("--local-ranks", options.place.local_ranks, "Those that divide data.memory on this node")
      ->check(CLI::Range(1, kMostRanks));
  command.add_option("--shared-file", options.shared_file, "The open file that takes the batches")->required();
}

}  // namespace tutti
