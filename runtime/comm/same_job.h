#pragma once

#include <string>
#include <string_view>

#include "runtime/comm/communicator.h"

// Ranks that disagree on what to do would wait for each other forever, or train on a mixture. These are collective.
namespace tutti {

// `what` starts the message: "the run file".
void require_same(Communicator& communicator, const std::string& text, std::string_view what);

void require_same_build(Communicator& communicator);

}  // namespace tutti
