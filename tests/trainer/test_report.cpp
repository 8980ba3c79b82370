#include <doctest/doctest.h>

#include <string>

#include "trainer/diagnostics/report/page.h"

namespace tutti {
namespace {

TEST_CASE("report: the page has the scores of each loss, with its own classes") {
  PageContent content;
  content.output = "absent";
  content.evaluation = R"({"data": ["test.h5"], "samples": 9, "loss": 7.5, "losses": {
      "mass": {"loss": 2.5, "mse": 3.5, "mae": 1.5, "r2": null, "outputs": [{"mse": 3.5}]},
      "kind": {"loss": 0.5, "accuracy": 0.75, "macro": {"f1": 0.25}, "confusion_matrix": [[4, 0], [3, 2]],
               "classes": [{"name": "cat", "support": 4, "f1": 0.7}, {"name": "dog", "support": 5, "f1": 0.6}]}}})";
  const std::string html = make_page(content).html;
  for (const std::string part : {R"("loss":7.5,"losses":{"kind":{"accuracy":0.75,)",
                                 R"("confused":[{"count":3,"label":"dog","prediction":"cat","support":5}])",
                                 R"("cells":[[0,0,4],[1,1,2],[1,0,3]])", R"("weakest":[{"f1":0.6,"name":"dog")",
                                 R"("mass":{"loss":2.5,"mae":1.5,"mse":3.5})"}) {
    INFO(part);
    CHECK(html.find(part) != std::string::npos);
  }
}

}  // namespace
}  // namespace tutti
