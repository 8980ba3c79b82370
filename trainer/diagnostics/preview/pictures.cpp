#include "trainer/diagnostics/preview/pictures.h"

#include <algorithm>
#include <array>

#include "runtime/base/range.h"
#include "runtime/base/text.h"

namespace tutti::preview {
namespace {

using Colour = std::array<std::uint8_t, 3>;

constexpr Colour kMissingColour{255, 0, 255};
// Ever lighter, so that it reads in grey and to the colour-blind.
constexpr std::array<Colour, 5> kRamp{{{20, 14, 60}, {40, 80, 150}, {30, 150, 145}, {140, 205, 90}, {252, 240, 150}}};
constexpr std::array<Colour, 10> kClassColours{{{36, 104, 196},
                                                {232, 126, 24},
                                                {20, 150, 95},
                                                {205, 50, 60},
                                                {139, 87, 198},
                                                {150, 100, 70},
                                                {235, 140, 190},
                                                {190, 185, 40},
                                                {40, 190, 205},
                                                {150, 155, 165}}};

Colour colour_of_class(std::int64_t label) {
  if (label <= 0) return label == 0 ? Colour{24, 26, 32} : kMissingColour;
  return kClassColours.at((label - 1) % std::ssize(kClassColours));
}

Colour colour_at(const Panel& panel, std::int64_t pixel, const Scale& scale) {
  const double value = panel.values[pixel];
  if (std::isnan(value)) return kMissingColour;
  if (scale.has_classes) return colour_of_class(std::llround(value));
  const double place = std::clamp(scale.fraction(value), 0.0, 1.0) * (kRamp.size() - 1);
  const std::size_t below = std::min(static_cast<std::size_t>(place), kRamp.size() - 2);
  Colour colour{};
  for (std::size_t part = 0; part < colour.size(); ++part) {
    const double level =
        panel.kind == Panel::Kind::colours
            ? 255 * scale.fraction(panel.values[part * panel.values.size() / 3 + pixel])
            : std::lerp(kRamp.at(below)[part], kRamp.at(below + 1)[part], place - static_cast<double>(below));
    colour[part] = static_cast<std::uint8_t>(std::lround(std::fmin(std::fmax(level, 0), 255)));
  }
  return colour;
}

std::string bitmap_of(const Panel& panel, const Scale& scale) {
  constexpr std::int64_t kHeaderBytes = 54;
  const auto row_bytes = round_up<std::int64_t>(3 * panel.width, 4);
  std::string file = "BM";
  // The size, nothing, where the pixels start; the header's size, the extents, one plane of 24 bits.
  for (const std::int64_t word :
       Shape{kHeaderBytes + row_bytes * panel.height, 0, kHeaderBytes, 40, panel.width, panel.height, 1 + (24 << 16)}) {
    for (int byte = 0; byte < 4; ++byte) file += static_cast<char>(word >> (8 * byte));
  }
  file.resize(kHeaderBytes);
  for (std::int64_t y = panel.height; y-- > 0;) {
    for (std::int64_t x = 0; x < panel.width; ++x) {
      const Colour colour = colour_at(panel, y * panel.width + x, scale);
      file.append(colour.rbegin(), colour.rend());
    }
    file.append(row_bytes - 3 * panel.width, '\0');
  }
  return file;
}

std::string as_css(Colour colour) { return fmt::format("#{:02x}{:02x}{:02x}", colour[0], colour[1], colour[2]); }

}  // namespace

std::string base64(std::string bytes) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  bytes.resize(round_up<std::size_t>(bytes.size(), 3));
  std::string text;
  for (std::size_t i = 0; i < bytes.size(); i += 3) {
    std::uint32_t bits = 0;
    for (const char byte : std::string_view(bytes).substr(i, 3)) bits = bits << 8U | static_cast<std::uint8_t>(byte);
    for (const unsigned shift : {18U, 12U, 6U, 0U}) text += kDigits[bits >> shift & 63U];
  }
  return text;
}

std::string picture_of(const Panel& panel, const Scale& scale) {
  constexpr std::int64_t kSide = 128;
  const std::int64_t longer = std::max(panel.height, panel.width);
  const auto shown = [&](std::int64_t pixels) {
    return std::max(pixels * std::max(kSide, longer) / longer, kSide / 8);
  };
  return fmt::format(R"(<img width="{}" height="{}" alt="" src="data:image/bmp;base64,{}">)", shown(panel.width),
                     shown(panel.height), base64(bitmap_of(panel, scale)));
}

std::string chart_of(const Panel& panel, const Scale& scale) {
  constexpr double kWidth = 320;
  constexpr double kHeight = 96;
  std::string chart = fmt::format(R"(<svg width="{0}" height="{1}" viewBox="-3 -3 {0} {1}">)", kWidth + 6, kHeight + 6);
  for (std::int64_t line = 0; line < panel.height; ++line) {
    chart += fmt::format(R"(<path stroke="{}" d=")", class_colour(line + 1));
    bool is_joined = false;
    for (std::int64_t x = 0; x < panel.width; ++x) {
      const double value = panel.values[line * panel.width + x];
      if (!std::isnan(value)) {
        chart += fmt::format("{}{:.1f} {:.1f}{}", is_joined ? 'L' : 'M',
                             kWidth * static_cast<double>(x) / static_cast<double>(panel.width - 1),
                             kHeight * (1 - scale.fraction(value)), is_joined ? "" : "h0");
      }
      is_joined = !std::isnan(value);
    }
    chart += R"("/>)";
  }
  return chart + "</svg>";
}

std::string class_colour(std::int64_t label) { return as_css(colour_of_class(label)); }

std::string colour_ramp() {
  std::vector<std::string> stops(kRamp.size());
  std::ranges::transform(kRamp, stops.begin(), as_css);
  return fmt::format("linear-gradient(to right, {})", join(stops));
}

}  // namespace tutti::preview
