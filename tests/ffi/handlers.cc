// Handlers for XLA's FFI that know nothing of Tracelo. The tests build them against jaxlib's headers, and run them
// from Rust, from JAX on Tracelo, and from JAX on XLA.

#include <atomic>
#include <cstring>
#include <sstream>
#include <stdexcept>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using ffi::Error;
using ffi::Ffi;
using Floats = ffi::Buffer<ffi::F32>;
using Integers = ffi::Buffer<ffi::S32>;

static std::atomic<int> calls, live_states;
extern "C" int Calls() { return calls; }
extern "C" int LiveStates() { return live_states; }

static size_t Bytes(int number, size_t count) {
  auto dtype = static_cast<ffi::DataType>(number);
  size_t bits = 8 * ffi::ByteWidth(dtype);
  if (dtype == ffi::S4 || dtype == ffi::U4 || dtype == ffi::F4E2M1FN) bits = 4;
  if (dtype == ffi::S2 || dtype == ffi::U2) bits = 2;
  return (count * bits + 7) / 8;
}

static void Show(std::ostream& out, int dtype, size_t count, const void* data) {
  out << "type " << dtype << " bytes" << std::hex;
  for (size_t at = 0; at < Bytes(dtype, count); at++) out << " " << +static_cast<const uint8_t*>(data)[at];
  out << std::dec;
}

static void Show(std::ostream& out, const XLA_FFI_Attrs& all) {
  for (int64_t at = 0; at < all.size; at++) {
    out << std::string_view(all.names[at]->ptr, all.names[at]->len) << " = ";
    if (all.types[at] == XLA_FFI_AttrType_SCALAR) {
      auto* scalar = static_cast<XLA_FFI_Scalar*>(all.attrs[at]);
      Show(out, scalar->dtype, 1, scalar->value);
    } else if (all.types[at] == XLA_FFI_AttrType_ARRAY) {
      auto* array = static_cast<XLA_FFI_Array*>(all.attrs[at]);
      Show(out << "array ", array->dtype, array->size, array->data);
    } else if (all.types[at] == XLA_FFI_AttrType_STRING) {
      auto* text = static_cast<XLA_FFI_ByteSpan*>(all.attrs[at]);
      Show(out << "string ", XLA_FFI_DataType_U8, text->len, text->ptr);
    } else {
      Show(out << "{", *static_cast<XLA_FFI_Attrs*>(all.attrs[at]));
      out << "}";
    }
    out << "; ";
  }
}

static Error CountCall() {
  calls++;
  return Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(Count, CountCall, Ffi::Bind());

// Writes all that it is given as text into its last result. It reads the call frame itself, as a handler in C would.
extern "C" XLA_FFI_Error* Describe(XLA_FFI_CallFrame* frame) {
  if (frame->extension_start) return Count(frame);
  std::ostringstream out;
  for (int64_t at = 0; at < frame->args.size; at++) {
    ffi::AnyBuffer buffer(static_cast<XLA_FFI_Buffer*>(frame->args.args[at]));
    out << "shape";
    for (int64_t extent : buffer.dimensions()) out << " " << extent;
    Show(out << " ", static_cast<int>(buffer.element_type()), buffer.element_count(), buffer.untyped_data());
    out << "; ";
  }
  Show(out, frame->attrs);
  auto* text = static_cast<XLA_FFI_Buffer*>(frame->rets.rets[frame->rets.size - 1]);
  std::strncpy(static_cast<char*>(text->data), out.str().c_str(), text->dims[0]);
  return nullptr;
}

static Error CopyEach(ffi::RemainingArgs operands, ffi::RemainingRets results) {
  for (size_t at = 0; at < operands.size(); at++) {
    ffi::AnyBuffer from = *operands.get<ffi::AnyBuffer>(at), to = **results.get<ffi::AnyBuffer>(at);
    size_t bytes = Bytes(static_cast<int>(from.element_type()), from.element_count());
    auto addresses = reinterpret_cast<uintptr_t>(from.untyped_data()) | reinterpret_cast<uintptr_t>(to.untyped_data());
    if (bytes > 0 && addresses % 64 != 0) return Error::Internal("a buffer is not aligned");
    if (bytes > 0) std::memcpy(to.untyped_data(), from.untyped_data(), bytes);
  }
  return Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(Copy, CopyEach, Ffi::Bind().RemainingArgs().RemainingRets());

static Error ScaledTotals(Floats x, float scale, ffi::Result<Floats> y) {
  size_t row = x.dimensions().back();
  for (size_t at = 0; at < x.element_count(); at++) {
    y->typed_data()[at] = scale * x.typed_data()[at] + (at % row ? y->typed_data()[at - 1] : 0);
  }
  return Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(Totals, ScaledTotals, Ffi::Bind().Arg<Floats>().Attr<float>("scale").Ret<Floats>());

// Adds the reverse of `step` to `x`, which goes wrong if the two share their memory.
static Error AddReversed(Floats step, Floats x, ffi::Result<Floats> y) {
  if (x.typed_data() != y->typed_data()) return Error::Internal("the result does not alias the operand");
  for (size_t at = 0, count = x.element_count(); at < count; at++) y->typed_data()[at] += step.typed_data()[count - 1 - at];
  return Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(InPlace, AddReversed, Ffi::Bind().Arg<Floats>().Arg<Floats>().Ret<Floats>());

static Error FailWith(int32_t code) {
  if (code < 0) throw std::runtime_error("out of tea");
  return Error(static_cast<ffi::ErrorCode>(code), "not today");
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(Fail, FailWith, Ffi::Bind().Attr<int32_t>("code"));

struct Counter {
  static inline ffi::TypeId id = {};
  explicit Counter(int32_t start) : next(start) { live_states++; }
  ~Counter() { live_states--; }
  int32_t next;
};
extern "C" XLA_FFI_TypeId* CounterId() { return &Counter::id; }
extern "C" const XLA_FFI_TypeInfo* CounterInfo() {
  static const XLA_FFI_TypeInfo info = ffi::MakeTypeInfo<Counter>();
  return &info;
}

static ffi::ErrorOr<std::unique_ptr<Counter>> NewCounter(int32_t start) {
  if (start < 0) return ffi::Unexpected(Error::InvalidArgument("the start is negative"));
  return std::make_unique<Counter>(start);
}
static Error Advance(Counter* counter, ffi::Result<Integers> y) {
  *y->typed_data() = counter->next++;
  return Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(Instantiate, NewCounter, Ffi::BindInstantiate().Attr<int32_t>("start"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(Next, Advance, Ffi::Bind().Ctx<ffi::State<Counter>>().Ret<Integers>());

#if XLA_FFI_API_MINOR >= 3
// Each of these stages doubles the number that the one before has left.
static auto Double(Counter* earlier) { return NewCounter(2 * earlier->next); }
XLA_FFI_DEFINE_HANDLER_SYMBOL(Prepare, Double, Ffi::Bind<ffi::ExecutionStage::kPrepare>().Ctx<ffi::State<Counter>>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(Initialize, Double,
                              Ffi::Bind<ffi::ExecutionStage::kInitialize>().Ctx<ffi::Prepared<Counter>>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(Initialized, Advance, Ffi::Bind().Ctx<ffi::Initialized<Counter>>().Ret<Integers>());
#endif

// Squares each element in a task of its own, and fails at a negative one.
static ffi::Future SquareInTasks(ffi::ThreadPool pool, Floats x, ffi::Result<Floats> y) {
  ffi::CountDownPromise promise(x.element_count());
  ffi::Future future(promise);
  for (size_t at = 0; at < x.element_count(); at++) {
    pool.Schedule([promise, from = x.typed_data() + at, to = y->typed_data() + at, threads = pool.num_threads()]() mutable {
      *to = *from * *from;
      promise.CountDown(*from < 0 || threads < 1 ? Error(ffi::ErrorCode::kOutOfRange, "negative") : Error::Success());
    });
  }
  return future;
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(Square, SquareInTasks, Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Floats>().Ret<Floats>());

static Error UseScratch(ffi::ScratchAllocator allocator, int64_t bytes) {
  std::optional<void*> memory = allocator.Allocate(bytes, 4096);
  if (!memory) return Error(ffi::ErrorCode::kResourceExhausted, "no scratch");
  std::memset(*memory, 1, bytes);
  return reinterpret_cast<uintptr_t>(*memory) % 4096 ? Error::Internal("not aligned") : Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(Scratch, UseScratch, Ffi::Bind().Ctx<ffi::ScratchAllocator>().Attr<int64_t>("bytes"));

static Error TellPlace(int32_t device, ffi::RunId run, ffi::Result<Integers> y) {
  y->typed_data()[0] = device;
  y->typed_data()[1] = run.run_id;
  return Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(Place, TellPlace, Ffi::Bind().Ctx<ffi::DeviceOrdinal>().Ctx<ffi::RunId>().Ret<Integers>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(ForGpu, [](void*) { return Error::Success(); }, Ffi::Bind().Ctx<ffi::PlatformStream<void*>>());

// Does what a handler that is built against XLA's internal headers does: it trusts the pointer that it is given.
extern "C" XLA_FFI_Error* Internal(XLA_FFI_CallFrame* frame) {
  if (frame->extension_start) return Count(frame);
  *reinterpret_cast<int* (*const*)(void*)>(frame->api->internal_api)[7](frame->ctx) = 1;
  return nullptr;
}

// These have the conventions from before the typed FFI, and take two floats.
extern "C" void UntypedSum(float* sum, const float** operands) { *sum = operands[0][0] + operands[0][1]; }
extern "C" void UntypedPair(float** results, const float** operands, const char* opaque, size_t length, void*) {
  *results[0] = operands[0][1];
  *results[1] = length + opaque[0];
}
