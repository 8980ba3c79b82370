#include "trainer/run/imported_classes.h"

#include <set>

#include "io/import/legend.h"
#include "io/loader/statistics.h"
#include "trainer/run/run_data.h"

namespace tutti {

void record_imported_classes(RunSpec& config, const io::Split& train) {
  const io::Field& target = train.fields()[RunData::kTarget];
  const io::FieldSpec& spec = target.spec();
  if (!spec.holds_classes || !spec.class_names.empty() || spec.dataset != "labels" || spec.first_class != 0) return;
  const std::optional<io::Legend> legend = io::read_legend(target.source().parts().front().array.file, spec.dataset);
  if (!legend) return;
  const std::vector<std::string>& names = legend->names;
  const std::set<std::string_view> distinct(names.begin(), names.end());
  const auto room = static_cast<std::size_t>(std::max<std::int64_t>(target.use().classes, 2));
  // A run file with such a list could not be read again.
  if (distinct.size() != names.size() || distinct.contains("")) return;
  if (names.size() > std::min(room, io::kMostClassNames)) return;

  Value& list = Setting(config.document, "").at("data").at("target").get("classes", "[]").value();
  list.children.clear();
  for (const std::string& name : names) {
    Value& item = list.children.emplace_back(Value::empty(Value::Kind::scalar, list.where));
    item.text = name;
    item.is_text = true;
  }
}

}  // namespace tutti
