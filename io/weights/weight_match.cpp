#include "io/weights/weight_match.h"

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti {
namespace {

// A tensor of the file, as the rules leave it.
struct Offer : WeightMatch::Source {
  Shape shape;
};

using Offers = std::map<std::string, Offer>;  // by their new names

// Either side may lack such a tensor.
bool is_ignored(const std::string& name) { return name.ends_with(".num_batches_tracked"); }

template <class Map>
std::vector<std::string> names_in(const Map& map) {
  std::vector<std::string> names;
  names.reserve(map.size());
  for (const auto& entry : map) names.push_back(entry.first);
  return names;
}

Offers renamed(const ParameterStore& state, const io::SafetensorsReader& file, const WeightRules& rules) {
  std::vector<std::string> waiting = names_in(file.entries());
  std::erase_if(waiting, [&](const std::string& name) { return is_ignored(name) && !state.contains(name); });
  Offers offers;
  const auto offer = [&](const std::string& name, const std::string& new_name) {
    const auto [entry, is_new] = offers.try_emplace(new_name, Offer{{name, {}}, file.entries().at(name).shape});
    if (is_new || any_matches(rules.skipped, new_name)) return;
    reject("under init.rename, both '{}' and '{}' of the weights file are called '{}'; give one of them another name",
           entry->second.name, name, new_name);
  };
  for (const WeightRules::Rename& rule : rules.renames) {
    rule.from.require_match(waiting, "the weights file's tensors, but for those that an earlier rule has renamed");
    std::erase_if(waiting, [&](const std::string& name) {
      const std::optional<std::string> new_name = rule.from.replace(name, rule.to);
      if (new_name) offer(name, *new_name);
      return new_name.has_value();
    });
  }
  for (const std::string& name : waiting) offer(name, name);
  return offers;
}

void transpose(Offers& offers, const WeightRules::Transpose& rule) {
  std::vector<std::string> names = names_in(offers);
  std::erase_if(names, [&](const std::string& name) {
    return offers[name].shape.size() != rule.axes.size() || !offers[name].axes.empty();
  });
  rule.tensors.require_match(names, fmt::format("the weights file's renamed tensors of {} axes", rule.axes.size()));
  for (const std::string& name : names) {
    if (!rule.tensors.matches(name)) continue;
    Offer& offer = offers[name];
    offer.axes = rule.axes;
    std::ranges::transform(rule.axes, offer.shape.begin(), [stored = offer.shape](auto axis) { return stored[axis]; });
  }
}

std::string label(const std::string& name, const Offer& offer) {
  return fmt::format("{}{} {}{}", name, name == offer.name ? "" : fmt::format(" (from {})", offer.name),
                     to_string(offer.shape), offer.axes.empty() ? "" : " once transposed");
}

// A long list still shows whether a rule is missing or the file is for another model.
std::string listing(std::string_view title, const std::vector<std::string>& lines) {
  constexpr std::size_t kMostLines = 200;
  std::string text = lines.empty() ? "" : fmt::format("\n{}:", title);
  for (std::size_t i = 0; i < std::min(lines.size(), kMostLines); ++i) text += "\n  " + lines[i];
  return lines.size() > kMostLines ? fmt::format("{}\n  and {} more", text, lines.size() - kMostLines) : text;
}

}  // namespace

std::vector<std::string> names_of(const StateTensor& tensor, const ParameterStore& state) {
  std::vector<std::string> names{tensor.name};
  for (const auto& [alias, original] : state.aliases()) {
    if (original == tensor.name) names.push_back(alias);
  }
  return names;
}

WeightMatch::WeightMatch(const ParameterStore& state, const io::SafetensorsReader& file, const WeightRules& rules) {
  Offers offers = renamed(state, file, rules);
  for (const WeightRules::Transpose& rule : rules.transposes) transpose(offers, rule);
  std::vector<std::string> all_names = names_in(offers);
  for (const StateTensor& tensor : state.tensors()) all_names.push_back(tensor.name);
  for (const NamePattern& pattern : rules.skipped) {
    pattern.require_match(all_names, "the model's tensors and the weights file's renamed ones");
  }

  std::erase_if(offers, [&](const auto& entry) {
    const bool is_skipped = any_matches(rules.skipped, entry.first);
    if (is_skipped) left_out.push_back(entry.second.name);
    return is_skipped;
  });
  for (const StateTensor& tensor : state.tensors()) {
    const Shape& shape = tensor.type.shape;
    if (any_matches(rules.skipped, tensor.name)) {
      fresh.push_back(tensor.name);
      continue;
    }
    for (const std::string& name : names_of(tensor, state)) {
      const auto found = offers.extract(name);
      if (!found) continue;
      const Offer& offer = found.mapped();
      sources[tensor.name].push_back({offer.name, offer.axes});
      if (offer.shape == (tensor.saved.is_scalar ? Shape{} : shape)) {
        file.check(offer.name, !tensor.saved.dtype.empty());
      } else {
        misshapen.push_back(fmt::format("{}, where the model has {}{}", label(name, offer), to_string(shape),
                                        std::ranges::is_permutation(offer.shape, shape) ? ": is it transposed?" : ""));
      }
    }
    if (sources.contains(tensor.name) || tensor.saved.is_left_out || is_ignored(tensor.name)) continue;
    missing.push_back(fmt::format("{} {}", tensor.name, to_string(shape)));
  }
  for (const auto& [name, offer] : offers) extra.push_back(label(name, offer));
}

void WeightMatch::require_whole(const std::string& path, std::string_view advice) const {
  if (missing.empty() && misshapen.empty() && extra.empty()) return;
  reject("the weights file '{}' does not match the model. {}{}{}{}", path, advice, listing("It lacks", missing),
         listing("It has another shape for", misshapen), listing("The model has no place for", extra));
}

std::string WeightMatch::describe(const std::string& path) const {
  std::string text = fmt::format("'{}' gives {} of the model's {} tensors", path, sources.size(),
                                 sources.size() + fresh.size() + missing.size());
  if (!fresh.empty()) text += ". These start afresh: " + join(fresh);
  if (!left_out.empty()) text += ". Left out of the file: " + join(left_out);
  return text;
}

}  // namespace tutti
