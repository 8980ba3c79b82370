#include "trainer/diagnostics/report/frame.h"

#include "trainer/diagnostics/report/page_files.h"

namespace tutti::page {

std::string framed(Subject subject, const std::string& data) {
  constexpr std::string_view kSlot = "{{data}}";
  std::string html = subject == Subject::run ? kRunHtml : kComparisonHtml;
  return html.replace(html.find(kSlot), kSlot.size(), data);
}

}  // namespace tutti::page
