#include "trainer/spec/sync_spec.h"

#include "runtime/ops/low_rank.h"

namespace tutti {
namespace {

void read_period(const Setting& sync, SyncSpec& spec) {
  const Setting every = sync.get("every", "1");
  if (every.value().text != "auto") {
    spec.every = every.integer(1);
    if (const auto share = sync.find("max_share")) share->complain("is only for `every: auto`");
    return;
  }
  if (spec.average == Average::gradients) {
    every.complain(
        "can be auto only with `average: parameters`: with gradients, the period multiplies the batch size, which the "
        "network should not choose");
  }
  spec.every = 2;  // the shortest period with a step that does not average, for measuring
  spec.max_share = sync.get("max_share", "0.1").number(kBetweenZeroAndOne);
}

void read_compression(const Setting& compression, SyncSpec& spec) {
  const bool has_options = compression.value().kind == Value::Kind::map || compression.value().text == "powersgd";
  if (has_options) {
    compression.value().expand_scalar("type");
    compression.allow({"type", "rank"});
  }
  spec.compression =
      (has_options ? compression.at("type") : compression)
          .choice<Compression>(
              {{"none", Compression::none}, {"bf16", Compression::bf16}, {"powersgd", Compression::powersgd}});
  if (spec.compression == Compression::powersgd) {
    spec.factor_rank = compression.get("rank", "4").integer(1, ops::kHighestRank);
  } else if (has_options) {
    compression.allow({"type"});
  }
}

std::optional<OuterOptimizer> read_outer(const Setting& outer) {
  if (outer.value().kind == Value::Kind::scalar) {
    if (!outer.boolean()) return std::nullopt;
    outer.value() = Value::empty(Value::Kind::map, outer.value().where, outer.value().key);
  }
  outer.allow({"lr", "momentum"});
  return OuterOptimizer{outer.get("lr", "0.7").number(kPositive), outer.get("momentum", "0.9").number(kBelowOne)};
}

void refuse_nonsense(const Setting& sync, const SyncSpec& spec, DType precision, bool skips_non_finite) {
  const bool of_gradients = spec.average == Average::gradients;
  const bool is_low_rank = spec.compression == Compression::powersgd;
  if (spec.outer && of_gradients) {
    sync.at("outer").complain("needs `average: parameters`: it steps on the change that the replicas made alone");
  }
  if (spec.shard_optimizer && !of_gradients) {
    sync.at("shard_optimizer")
        .complain("needs `average: gradients`: a replica that steps alone needs all of its optimizer state");
  }
  if (spec.shard_optimizer && is_low_rank) {
    sync.at("shard_optimizer").complain("would send all parameters uncompressed, which undoes powersgd; choose one");
  }
  if (spec.compression == Compression::bf16 && precision == DType::f64) {
    sync.at("compression").complain("would round away what `precision: fp64` computes; remove one of them");
  }
  if (is_low_rank && of_gradients && precision == DType::f16) {
    sync.at("compression").complain("powersgd would carry an overflow in fp16 on in its residuals; use bf16 or fp32");
  }
  if (is_low_rank && of_gradients && skips_non_finite) {
    sync.at("compression")
        .complain("powersgd would carry a skipped step's NaN on in its residuals; set train.on_nan to stop");
  }
}

}  // namespace

SyncSpec read_sync(const Setting& sync, DType precision, bool skips_non_finite) {
  sync.allow({"average", "every", "max_share", "warmup", "compression", "outer", "shard_optimizer", "overlap",
              "shared_memory", "timeout"});
  SyncSpec spec;
  spec.average = sync.get("average", "gradients")
                     .choice<Average>({{"gradients", Average::gradients}, {"parameters", Average::parameters}});
  read_period(sync, spec);
  spec.warmup = sync.get("warmup", "0").integer(0);
  read_compression(sync.get("compression", "none"), spec);
  spec.outer = read_outer(sync.get("outer", "false"));
  spec.shard_optimizer = sync.get("shard_optimizer", "false").boolean();
  spec.overlap = sync.get("overlap", "true").boolean();
  spec.shared_memory = sync.get("shared_memory", "true").boolean();
  refuse_nonsense(sync, spec, precision, skips_non_finite);
  return spec;
}

void record_period(Value& sync, const std::string& every) {
  sync.find("every")->text = every;
  sync.find("every")->is_text = false;
  sync.erase("max_share");
}

}  // namespace tutti
