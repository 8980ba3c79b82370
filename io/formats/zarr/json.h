#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "io/formats/arrays/attributes.h"
#include "runtime/base/shape.h"

// Zarr's metadata. What is wrong with it throws Unreadable or one of the JSON library's exceptions.
namespace tutti::io::zarr {

using Json = nlohmann::json;

// An object. Python's bare NaN and Infinity become texts. Nothing if there is no such file.
std::optional<Json> read_json(const std::filesystem::path& path);

// Null if there is no such key.
const Json& entry(const Json& object, const char* key);

// A codec, a type or a grid: only a name, a name with a `configuration`, or in version 2 an `id` beside the settings.
std::string name_in(const Json& extension);
const Json& settings_in(const Json& extension);

// Whole numbers of at least `least`.
Shape shape_in(const Json& object, const char* key, std::int64_t least);

// Also "NaN", "Infinity" and "-Infinity".
std::optional<double> number_in(const Json& value);

std::string from_base64(const std::string& text);

Attribute attribute_from(const Json& value);

}  // namespace tutti::io::zarr
