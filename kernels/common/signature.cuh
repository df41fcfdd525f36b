// Compares a kernel's parameters with a launch's arguments, for the assertions that
// src/pipeline/signature.rs writes. NVRTC has no <type_traits>.
//
// The names are in mixed case, which keeps them clear of the launch's macros.
namespace arenaphy {

struct Yes { static constexpr bool holds = true; };
struct No { static constexpr bool holds = false; };

// Stands for any type of this size.
template <int ByteCount> struct Bytes {};

// Whether a `Declared` means the same as a `Given`.
template <class Declared, class Given> struct Means : No {};
template <class Given> struct Means<Given, Given> : Yes {};
template <> struct Means<bool, unsigned char> : Yes {};
template <> struct Means<long, long long> : Yes {};
template <> struct Means<unsigned long, unsigned long long> : Yes {};
template <class Declared, int ByteCount> struct Means<Declared, Bytes<ByteCount>> {
    static constexpr bool holds = sizeof(Declared) == ByteCount;
};

// What a type is a run of. A struct says so with `typedef ... Item;`.
struct Indivisible;
template <class> struct Exists { typedef void Type; };
template <class Whole, class = void> struct ItemOf { typedef Indivisible Type; };
template <class Whole> struct ItemOf<Whole, typename Exists<typename Whole::Item>::Type> {
    typedef typename Whole::Item Type;
};
template <class Item, size_t ItemCount> struct ItemOf<Item[ItemCount]> { typedef Item Type; };
template <> struct ItemOf<int2> { typedef int Type; };
template <> struct ItemOf<int4> { typedef int Type; };
template <> struct ItemOf<uint2> { typedef unsigned Type; };
template <> struct ItemOf<uint4> { typedef unsigned Type; };

// Whether an array of `Declared` is an array of `Given`. A float2 is a complex number, so it does
// not stand for floats.
template <class Declared, class Given> struct MadeOf {
    static constexpr bool holds =
        Means<Declared, Given>::holds || MadeOf<typename ItemOf<Declared>::Type, Given>::holds;
};
template <class Given> struct MadeOf<Indivisible, Given> : No {};
template <class Given> struct MadeOf<void, Given> : Yes {};
template <> struct MadeOf<float4, float> : Yes {};
template <> struct MadeOf<float4, float2> : Yes {};

// Past the last parameter. It takes anything, so that a wrong count is reported once.
struct Absent;

template <class Declared, class Given> struct Takes : Means<Declared, Given> {};
template <class Given> struct Takes<Absent, Given> : Yes {};

template <class Declared, class Given> struct Reads : No {};
template <class Pointee, class Given> struct Reads<const Pointee*, Given> : MadeOf<Pointee, Given> {};
template <class Given> struct Reads<Absent, Given> : Yes {};

template <class Declared, class Given> struct Writes : No {};
template <class Pointee, class Given> struct Writes<Pointee*, Given> : MadeOf<Pointee, Given> {};
template <class Pointee, class Given> struct Writes<const Pointee*, Given> : MadeOf<Pointee, Given> {};
template <class Pointee, class Given> struct Writes<volatile Pointee*, Given> : MadeOf<Pointee, Given> {};
template <class Given> struct Writes<Absent, Given> : Yes {};

template <int Place, class... Types> struct Nth { typedef Absent Type; };
template <class First, class... Rest> struct Nth<0, First, Rest...> { typedef First Type; };
template <int Place, class First, class... Rest> struct Nth<Place, First, Rest...> : Nth<Place - 1, Rest...> {};

template <class Function> struct Signature;
template <class... Types> struct Signature<void(Types...)> {
    static constexpr int parameters = sizeof...(Types);
    template <int Place> using Parameter = typename Nth<Place, Types...>::Type;
};

}
