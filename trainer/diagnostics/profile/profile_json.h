#pragma once

#include "trainer/diagnostics/profile/summary.h"

namespace tutti {

// As a JSON string, in quotes. Bytes that are not UTF-8 become U+FFFD.
std::string json_text(std::string_view text);

// The content of ops.json.
std::string to_json(const ProfileSummary& summary);

// For sending a rank's profile to another.
std::string pack(const Profile& profile);
Profile unpack_profile(const std::string& text);

}  // namespace tutti
