#pragma once

// NVRTC has no standard library. This is as much of one as runtime/math needs.
namespace std {

using uint8_t = unsigned char;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long long;
using uint64_t = unsigned long long;
using size_t = decltype(sizeof 0);

using ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atan2, ::atanh, ::ceil, ::cos, ::cosh, ::erf, ::erfc, ::exp, ::expm1,
    ::fabs, ::floor, ::fmod, ::isnan, ::lgamma, ::log, ::log1p, ::pow, ::rint, ::sin, ::sinh, ::sqrt, ::tan, ::tanh,
    ::trunc;

template <class T, size_t N>
struct array {
  T values[N];

  constexpr T& operator[](size_t i) { return values[i]; }
  constexpr const T& operator[](size_t i) const { return values[i]; }
  constexpr const T& at(size_t i) const { return values[i]; }
};

template <class T, class... More>
array(T, More...) -> array<T, 1 + sizeof...(More)>;

template <class T, T kValue>
struct integral_constant {};

template <class, class>
inline constexpr bool is_same_v = false;
template <class T>
inline constexpr bool is_same_v<T, T> = true;
template <class T>
inline constexpr bool is_floating_point_v = is_same_v<T, float> || is_same_v<T, double>;
template <class T>
inline constexpr bool is_integral_v = is_same_v<T, int32_t> || is_same_v<T, uint8_t>;

template <bool, class First, class>
struct conditional {
  using type = First;
};
template <class First, class Second>
struct conditional<false, First, Second> {
  using type = Second;
};
template <bool kIsFirst, class First, class Second>
using conditional_t = typename conditional<kIsFirst, First, Second>::type;

// Of float and double.
template <class T>
struct numeric_limits {
  static constexpr bool has_infinity = true;
  static T infinity() { return __int_as_float(0x7f800000); }
  static T lowest() { return -max(); }
  static T max() { return T(sizeof(T) == sizeof(float) ? 0x1.fffffep127 : 0x1.fffffffffffffp1023); }
};

namespace numbers {
inline constexpr double pi = 3.14159265358979323846;
inline constexpr double ln2 = 0.69314718055994530942;
template <class T>
inline constexpr T log2e_v = T(1.44269504088896340736);
}  // namespace numbers

}  // namespace std
