#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>

#include "runtime/cpu/blis_gemm.h"
#include "runtime/cpu/cache_size.h"
#include "runtime/cpu/gemm.h"
#include "runtime/cpu/packed_gemm.h"
#include "runtime/cpu/product_blocks.h"
#include "runtime/cpu/rehearsal.h"
#include "runtime/cpu/skinny_gemm.h"
#include "runtime/cpu/sparse_gemm.h"
#include "tests/support/devices.h"

namespace tutti::test {
namespace {

using cpu::Matrix;
using cpu::Product;

struct Sizes {
  std::int64_t m, n, k;
};

// Where a product's values lie.
struct Form {
  bool transpose_a, transpose_b, accumulate;
  std::int64_t gap;  // between rows
  bool bias, relu;
  std::int64_t zero_tenths = 0;  // of a
  bool rounds = false;           // the factors, to bf16
};

std::size_t workspace_bytes() { return std::max(cpu::gemm_workspace_bytes(), cpu::sparse_gemm_workspace_bytes()); }

// A matrix that ends with its last value, and has `filler` between its rows.
template <class T>
std::vector<T> lay_out(const Values& values, std::int64_t columns, Matrix<T> strides, T filler) {
  const auto at = [&](std::int64_t i) {
    return i / columns * strides.row_stride + i % columns * strides.column_stride;
  };
  std::vector<T> stored(at(std::ssize(values) - 1) + 1, filler);
  for (std::int64_t i = 0; i < std::ssize(values); ++i) stored[at(i)] = static_cast<T>(values[i]);
  return stored;
}

// Returns c.
template <class T>
std::vector<T> check_product(void (*multiply)(const Product<T>&, std::byte*), Random& random, Sizes sizes, Form form) {
  const auto [m, n, k] = sizes;
  INFO(fmt::format("{} x {} x {}, transposed {} {}, accumulate {}, gap {}, bias {}, relu {}", sizes.m, sizes.n, sizes.k,
                   form.transpose_a, form.transpose_b, form.accumulate, form.gap, form.bias, form.relu));
  constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();
  constexpr T kUntouched = 0.5;
  Values a = random.values(m * k);
  for (double& value : a) value *= form.zero_tenths > 0 && random.between(1, 10) <= form.zero_tenths ? 0 : 1;
  const Values b = random.values(k * n);
  const Values before = form.accumulate ? random.values(m * n) : Values(m * n, kNaN);
  Values expected = form.accumulate ? before : Values(m * n);
  const Values a_factors = form.rounds ? rounded_to_bf16(a) : a;
  const Values b_factors = form.rounds ? rounded_to_bf16(b) : b;
  for (std::int64_t i = 0; i < m; ++i) {
    for (std::int64_t l = 0; l < k; ++l) {
      for (std::int64_t j = 0; j < n; ++j) expected[i * n + j] += a_factors[i * k + l] * b_factors[l * n + j];
    }
  }
  const Values bias = random.values(n);
  for (std::int64_t i = 0; i < m * n; ++i) {
    if (form.bias) expected[i] += bias[i % n];
    if (form.relu) expected[i] = std::max(expected[i], 0.0);
  }

  const auto strides = [&](std::int64_t rows, std::int64_t columns, bool transposed) {
    return transposed ? Matrix<T>{nullptr, 1, rows + form.gap} : Matrix<T>{nullptr, columns + form.gap, 1};
  };
  Product<T> product{m,
                     n,
                     k,
                     strides(m, k, form.transpose_a),
                     strides(k, n, form.transpose_b),
                     nullptr,
                     n + form.gap,
                     form.accumulate};
  const std::vector<T> stored_a = lay_out(a, k, product.a, kNaN);
  const std::vector<T> stored_b = lay_out(b, n, product.b, kNaN);
  std::vector<T> c = lay_out(before, n, strides(m, n, false), kUntouched);
  product.a.data = stored_a.data();
  product.b.data = stored_b.data();
  product.c = c.data();
  const std::vector<T> stored_bias(bias.begin(), bias.end());
  product.bias = form.bias ? stored_bias.data() : nullptr;
  product.relu = form.relu;
  std::vector<std::byte> workspace(workspace_bytes(), std::byte{0xff});
  multiply(product, workspace.data());
  check_close("c and its gaps", {c.begin(), c.end()}, lay_out<double>(expected, n, {nullptr, n + form.gap}, kUntouched),
              tolerance_of(sizeof(T) == sizeof(double) ? DType::f64 : DType::f32));
  return c;
}

Form random_form(Random& random) {
  return {random.coin(), random.coin(), random.coin(), random.pick({0, 1, 19}), random.coin(), random.coin()};
}

Form rounding(Form form) {
  form.rounds = true;
  return form;
}

Sizes ragged_sizes(Random& random) {
  const auto size = [&] { return random.coin() ? random.pick({1, 2, 3, 16, 32, 64}) : random.between(1, 70); };
  return {size(), size(), size()};
}

TEST_SUITE_BEGIN("cpu gemm");

TEST_CASE("gemm matches a plain product for ragged sizes and all transpositions") {
  for_each_cpu_seed(4 * kDeviceVariants, [](Device&, Random& random) {
    for (int combination = 0; combination < 4; ++combination) {
      Form form = random_form(random);
      form.transpose_a = combination % 2 == 1;
      form.transpose_b = combination >= 2;
      check_product<float>(cpu::gemm, random, ragged_sizes(random), form);
      check_product<double>(cpu::gemm, random, ragged_sizes(random), form);
    }
  });
}

TEST_CASE("skinny_gemm handles every size of edge tile") {
  for_each_cpu_seed(kDeviceVariants, [](Device&, Random& random) {
    for (std::int64_t m = 1; m <= 7; ++m) {
      for (const std::int64_t n : {1, 4, 7, 8, 15, 16, 17, 32, 33, 48, 63, 64, 65}) {
        check_product<float>(cpu::skinny_gemm, random, {m, n, random.between(1, 5)}, random_form(random));
      }
    }
  });
}

TEST_CASE("skinny_gemm crosses its blocks of rows, depth and columns") {
  constexpr std::array<Sizes, 14> kSizes{{{288, 17, 33},
                                          {289, 5, 130},
                                          {901, 20, 18},
                                          {1730, 3, 5},
                                          {19, 67, 128},
                                          {19, 67, 257},
                                          {17, 33, 515},
                                          {7, 401, 129},
                                          {290, 291, 3},
                                          {97, 9, 256},
                                          {146, 259, 257},
                                          {9, 1100, 14},
                                          {13, 601, 257},
                                          {144, 145, 120}}};
  for_each_cpu_seed(2 * kDeviceVariants, [&](Device&, Random& random) {
    for (const Sizes sizes : kSizes) check_product<float>(cpu::skinny_gemm, random, sizes, random_form(random));
  });
}

TEST_CASE("a few rows times transposed weights, which are not packed, match a plain product") {
  for_each_cpu_seed(2 * kDeviceVariants, [](Device&, Random& random) {
    for (std::int64_t m = 1; m <= 5; ++m) {
      Form form = random_form(random);
      form.transpose_a = false;
      form.transpose_b = true;
      check_product<float>(cpu::skinny_gemm, random, {m, random.between(1, 70), random.between(60, 300)}, form);
    }
  });
}

TEST_CASE("a large team cuts a product along whichever sides are long") {
  CHECK(cpu::choose_grid(2048, 2048, 2048, 64) == cpu::ProductGrid{8, 8, 1});
  CHECK(cpu::choose_grid(100'000, 16, 16, 64) == cpu::ProductGrid{64, 1, 1});
  CHECK(cpu::choose_grid(32, 32, 1'000'000, 64) == cpu::ProductGrid{1, 1, 64});
  CHECK(cpu::choose_grid(32, 32, 32, 64) == cpu::ProductGrid{});
  for_each_cpu_seed(kDeviceVariants, [](Device&, Random& random) {
    const cpu::Rehearsal team(static_cast<int>(random.pick({6, 7, 12})));
    for (const Sizes sizes : {Sizes{150, 170, 90}, Sizes{19, 21, 5003}, Sizes{70, 37, 1500}}) {
      check_product<float>(random.coin() ? cpu::skinny_gemm : cpu::sparse_gemm, random, sizes, random_form(random));
    }
  });
}

TEST_CASE("bf16_gemm matches a plain product of rounded factors, across its blocks and with an odd term") {
  for_each_cpu_seed(kDeviceVariants, [](Device&, Random& random) {
    for (const int transposed : {0, 1, 2, 3}) {
      for (const Sizes sizes :
           {ragged_sizes(random), ragged_sizes(random), Sizes{101, 35, 1091}, Sizes{13, 131, 555}}) {
        Form form = rounding(random_form(random));
        form.transpose_a = transposed % 2 == 1;
        form.transpose_b = transposed / 2 == 1;
        check_product<float>(cpu::bf16_gemm, random, sizes, form);
      }
    }
  });
}

TEST_CASE("sparse_gemm matches a plain product, with any share of zeros and across its blocks") {
  constexpr std::array<Sizes, 5> kSizes{{{1, 256, 97}, {131, 129, 65}, {260, 70, 193}, {3, 300, 1160}, {17, 64, 2400}}};
  for_each_cpu_seed(4 * kDeviceVariants, [&](Device&, Random& random) {
    const auto check = [&](Sizes sizes) {
      Form form = random_form(random);
      form.zero_tenths = random.pick({0, 5, 9, 10});
      check_product<float>(cpu::sparse_gemm, random, sizes, form);
    };
    check(ragged_sizes(random));
    for (const Sizes sizes : kSizes) check(sizes);
  });
}

TEST_CASE("the size of the cache changes no bit of a product") {
  const std::int64_t own_cache = cpu::cache_bytes();
  for_each_cpu_seed(kDeviceVariants, [&](Device&, Random& random) {
    const auto check = [&](void (*multiply)(const Product<float>&, std::byte*), Sizes sizes, Form form) {
      const auto result_with = [&](std::int64_t cache) {
        Random same = random;
        cpu::set_cache_bytes(cache);
        return check_product<float>(multiply, same, sizes, form);
      };
      const std::vector<float> least = result_with(cpu::kLeastCacheBytes);
      CHECK(least == result_with(std::int64_t{1280} << 10));
      CHECK(least == result_with(cpu::kMostCacheBytes));
    };
    Form form = random_form(random);
    form.zero_tenths = 5;
    check(cpu::skinny_gemm, {145, 1030, 70}, form);
    for (const bool transposed : {false, true}) {
      form.transpose_b = transposed;
      const Sizes sizes = transposed ? Sizes{7, 141, 2100} : Sizes{7, 1101, 270};
      check(cpu::skinny_gemm, sizes, form);
      check(cpu::sparse_gemm, sizes, form);
      check(cpu::bf16_gemm, sizes, rounding(form));
    }
  });
  cpu::set_cache_bytes(own_cache);
}

template <class T, cpu::Factors kFactors = cpu::Factors::exact>
void pack_and_multiply(const Product<T>& product, std::byte* /*workspace*/) {
  std::vector<T> packed(cpu::packed_values<T>(cpu::packed_depth(product.k, kFactors), product.n),
                        std::numeric_limits<T>::quiet_NaN());
  cpu::pack_columns(product.b, product.k, product.n, packed.data(), kFactors);
  Product<T> ready = product;
  ready.b.data = packed.data();
  cpu::packed_gemm(ready, kFactors);
}

TEST_CASE("packed_gemm matches a plain product") {
  for_each_cpu_seed(4 * kDeviceVariants, [](Device&, Random& random) {
    for (const Sizes sizes : {ragged_sizes(random), Sizes{random.between(1, 20), 67, random.between(250, 530)}}) {
      check_product<float>(pack_and_multiply, random, sizes, random_form(random));
      check_product<double>(pack_and_multiply, random, sizes, random_form(random));
      check_product<float>(pack_and_multiply<float, cpu::Factors::bf16>, random, sizes, rounding(random_form(random)));
    }
  });
}

TEST_CASE("NaN passes through the ReLU of a product") {
  for_each_cpu_seed(kDeviceVariants, [](Device&, Random&) {
    constexpr std::int64_t kColumns = 67;
    const float a = std::numeric_limits<float>::quiet_NaN();
    const std::vector<float> b(kColumns, 1);
    std::vector<std::byte> workspace(workspace_bytes());
    for (void (*multiply)(const Product<float>&, std::byte*) : {cpu::skinny_gemm, cpu::sparse_gemm, cpu::bf16_gemm}) {
      std::vector<float> c(kColumns);
      multiply({1, kColumns, 1, {&a, 1}, {b.data(), kColumns}, c.data(), kColumns, false, nullptr, true},
               workspace.data());
      check_close("c", {c.begin(), c.end()}, Values(kColumns, a), 0);
    }
  });
}

TEST_CASE("gemm is right where fp32 moves to BLIS, and where BLIS takes several threads") {
  for_each_cpu_seed(2, [](Device&, Random& random) {
    check_product<float>(cpu::gemm, random, {513, 514, 515}, random_form(random));
    check_product<float>([](const Product<float>& product, std::byte*) { cpu::blis_gemm(product); }, random,
                         {131, 130, 129}, random_form(random));
    check_product<double>(cpu::gemm, random, {131, 130, 129}, random_form(random));
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
