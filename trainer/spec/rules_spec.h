#pragma once

#include "io/formats/yaml/setting.h"
#include "io/samples/sample_rules.h"

// The keys of the data section that choose samples.
namespace tutti {

// `name` is that of a dataset or a field.
io::ColumnSpec read_column(const Setting& data, const Setting& place, const std::string& name);

std::vector<io::Condition> read_where(const Setting& data, const Setting& where);

// What holds for every split: the steps of all fields, and the patches. `fields` are those that are read.
io::SampleRules read_common_rules(const Setting& data, const std::vector<io::FieldSpec>& fields);

// Adds data.sampling, and the foreground of data.patches, which is left without files.
void read_training_rules(const Setting& data, io::SampleRules& rules);

}  // namespace tutti
