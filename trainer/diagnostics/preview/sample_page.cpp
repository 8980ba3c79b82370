#include "trainer/diagnostics/preview/sample_page.h"

#include <cstring>

#include "io/files/unicode.h"
#include "io/formats/yaml/yaml.h"
#include "runtime/base/text.h"

namespace tutti::preview {
namespace {

constexpr const char* kStyle = R"(
:root { color-scheme: light dark; --page: #f4f5f7; --card: #fff; --ink: #1b2028; --soft: #59626f; --rule: #e1e4e9; }
@media (prefers-color-scheme: dark) {
  :root { --page: #12151a; --card: #1b2028; --ink: #e7eaef; --soft: #9da7b5; --rule: #303742; }
}
body { margin: 20px; background: var(--page); color: var(--ink); font: 14px/1.45 system-ui, sans-serif; }
h1 { margin: 0; font-size: 24px; overflow-wrap: anywhere; }
p { margin: 6px 0; }
p, summary, figcaption, th small, tbody th { color: var(--soft); font-weight: normal; }
table { margin-top: 14px; border-collapse: collapse; background: var(--card); }
th, td { padding: 8px 12px; border: 1px solid var(--rule); text-align: left; vertical-align: top; }
thead th { position: sticky; top: 0; background: var(--card); overflow-wrap: anywhere; min-width: 120px; }
th small { display: block; font-size: 12px; }
td { font-variant-numeric: tabular-nums; }
td div { display: flex; flex-wrap: wrap; gap: 6px; max-width: 600px; }
figure { margin: 0; }
figcaption { font-size: 11px; }
img { display: block; image-rendering: pixelated; }
svg { display: block; fill: none; stroke-width: 1.3; stroke-linecap: round; stroke-linejoin: round; }
i { display: inline-block; width: 10px; height: 10px; margin: 0 3px; outline: 1px solid var(--rule); }
i.ramp { width: 60px; }
pre { white-space: pre-wrap; overflow-wrap: anywhere; }
)";

std::string as_html(std::string_view text) {
  std::string html;
  for (const char letter : text) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    html += is_markup ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return html;
}

std::string name_as_html(std::string_view name) { return as_html(io::printable(name)); }

std::string swatch(std::int64_t label) { return fmt::format(R"(<i style="background:{}"></i>)", class_colour(label)); }

bool holds_integers(const DataFeed::Column& field) { return field.type.kind != io::StoredType::Kind::floating_point; }

std::vector<double> widened(const DataFeed::Column& field, const std::byte* bytes) {
  const auto read = [&]<class T>(T) {
    const T* first = reinterpret_cast<const T*>(bytes);
    return std::vector<double>(first, first + element_count(field.sample));
  };
  if (holds_integers(field)) return field.type.bytes == 1 ? read(std::uint8_t{}) : read(std::int64_t{});
  return field.type.bytes == sizeof(float) ? read(0.0F) : read(0.0);
}

}  // namespace

SamplePage::SamplePage(const DataFeed& feed) : feed_(feed) {
  for (const io::Field& field : feed.split().fields()) {
    FieldColumn& column = columns_.emplace_back();
    column.field = feed.columns()[columns_.size() - 1];
    column.layout = layout_of(field, column.field.sample);
  }
}

void SamplePage::FieldColumn::measure(std::span<const double> values) {
  for (const double value : values) {
    if (std::isnan(value)) {
      ++missing;
      continue;
    }
    range.include(value);
    const double step = value - mean;
    mean += step / ++count;
    squares += step * (value - mean);
  }
}

void SamplePage::add_sample(const std::vector<const std::byte*>& sample) {
  std::vector<std::vector<double>> values;
  std::optional<Focus> focus;
  for (FieldColumn& column : columns_) {
    values.push_back(widened(column.field, sample[values.size()]));
    column.measure(values.back());
    if (!focus && column.has_classes()) focus = find_focus(column.layout, values.back());
  }
  for (std::size_t index = 0; FieldColumn & column : columns_) {
    column.drawings.push_back(draw(column.layout, values[index++], focus));
    for (const Panel& panel : column.drawings.back().panels) {
      Scale& scale = column.scales[panel.channel];
      for (const float value : panel.values) scale.include(value);
    }
  }
}

bool SamplePage::FieldColumn::has_classes() const {
  constexpr double kMostClasses = 32;
  return holds_integers(field) && range.low >= -1 && range.high < kMostClasses;
}

std::string SamplePage::FieldColumn::number(double value) const {
  if (!holds_integers(field)) return std::isnan(value) ? "missing" : fmt::format("{:.4g}", value);
  const auto label = static_cast<std::int64_t>(value);
  if (label < 0 || label >= std::ssize(field.class_names)) return std::to_string(label);
  return fmt::format("{} ({})", label, name_as_html(field.class_names[label]));
}

std::string SamplePage::FieldColumn::heading() const {
  std::string html = fmt::format("<th>{}<small>{} {}</small>", name_as_html(field.name),
                                 field.is_boolean ? "bool" : field.type.name(), to_string(field.sample));
  if (count > 0) {
    html += fmt::format("<small>{} to {}</small><small>mean {:.3g}, std {:.3g}</small>", number(range.low),
                        number(range.high), mean, std::sqrt(squares / count));
  }
  if (missing > 0) html += fmt::format("<small>{}{} missing</small>", swatch(-1), format_count(missing));
  const Panel& panel = drawings.front().panels.front();
  std::string legend;
  if (panel.kind == Panel::Kind::lines && panel.height > 1) {
    for (std::int64_t line = 0; line < panel.height; ++line) {
      legend += swatch(line + 1) + (panel.names.empty() ? std::to_string(line) : name_as_html(panel.names[line])) + " ";
    }
  } else if (panel.kind == Panel::Kind::plane && has_classes()) {
    for (auto label = std::llround(range.low); label <= std::llround(range.high); ++label) {
      legend += swatch(label) + number(static_cast<double>(label)) + " ";
    }
  } else if (panel.kind == Panel::Kind::plane) {
    legend = fmt::format(R"(low<i class="ramp" style="background:{}"></i>high{})", colour_ramp(),
                         scales.size() > 1 ? ", by channel" : "");
  }
  return html + "<small>" + legend + "</small></th>";
}

std::string SamplePage::FieldColumn::cell(const Drawing& drawing) const {
  std::string html = "<td><div>";
  for (const Panel& panel : drawing.panels) {
    std::vector<std::string> numbers(panel.numbers.size());
    std::ranges::transform(panel.numbers, numbers.begin(), [&](double value) { return number(value); });
    for (std::size_t i = 0; i < std::min(numbers.size(), panel.names.size()); ++i) {
      numbers[i].insert(0, name_as_html(panel.names[i]) + ": ");
    }
    html += join(numbers);
    if (panel.kind == Panel::Kind::numbers) continue;
    Scale scale = scales.at(panel.channel);
    scale.has_classes = has_classes() && panel.kind == Panel::Kind::plane;
    html +=
        fmt::format(R"(<figure title="scale: {:.4g} to {:.4g}">{}<figcaption>{}</figcaption></figure>)", scale.low,
                    scale.high, panel.kind == Panel::Kind::lines ? chart_of(panel, scale) : picture_of(panel, scale),
                    name_as_html(panel.caption));
  }
  if (drawing.left_out > 0) html += fmt::format("<p>and {} more</p>", format_count(drawing.left_out));
  return html + "</div></td>";
}

std::string SamplePage::html(const std::string& subtitle) const {
  const RunSpec& spec = feed_.spec();
  std::string html = fmt::format(
      R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Samples of {0}</title><style>{1}</style></head><body>
<h1>Samples of {0}</h1><p>{2} The figures and the scales are those of the samples shown.</p>
)",
      name_as_html(spec.path), kStyle, as_html(subtitle));
  for (const std::string& note : feed_.notes()) html += fmt::format("<p>Note: {}</p>\n", name_as_html(note));
  html +=
      fmt::format("<details><summary>The data section</summary><pre>{}</pre></details>\n<table><thead><tr><td></td>",
                  as_html(to_yaml(*spec.document.find("data"))));
  for (const FieldColumn& column : columns_) html += column.heading();
  html += "</tr></thead><tbody>\n";
  for (std::size_t sample = 0; sample < columns_.front().drawings.size(); ++sample) {
    html += fmt::format("<tr><th>{}</th>", sample);
    for (const FieldColumn& column : columns_) html += column.cell(column.drawings[sample]);
    html += "</tr>\n";
  }
  return html + "</tbody></table></body></html>\n";
}

}  // namespace tutti::preview
