// A test for TFLite Micro, written by `interp trace`. It runs the model below on stored inputs
// and compares the outputs with those that interp computed in TFLite Micro's arithmetic.
//
// Build it with TFLite Micro as C++17. Where the firmware has its own main(), define
// INTERP_NO_MAIN and call RunModelTest(), which prints PASS or FAIL and returns 0 or 1.
// With INTERP_PRINT_TENSORS=1 it also prints every tensor, for `interp compare --against LOG`.

#include <cmath>
#include <cstdarg>
#include <cstdint>
#include <cstring>

#include "tensorflow/lite/micro/debug_log.h"
#include "tensorflow/lite/micro/memory_helpers.h"
#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"
#include "tensorflow/lite/micro/micro_profiler_interface.h"
#include "tensorflow/lite/micro/micro_resource_variable.h"
#include "tensorflow/lite/micro/system_setup.h"
#include "tensorflow/lite/schema/schema_generated.h"

#ifndef INTERP_PRINT_TENSORS
#define INTERP_PRINT_TENSORS $print_tensors
#endif
// Enough for the portable kernels. Optimised ones, such as CMSIS-NN's, may ask for more.
#ifndef INTERP_ARENA_BYTES
#define INTERP_ARENA_BYTES $arena
#endif

namespace {

constexpr int kSteps = $steps;
constexpr int kStepsPerInterpreter = $steps_per_interpreter;
constexpr bool kResetBetweenSteps = $resets;
constexpr int kResourceVariables = $resources;
constexpr float kTolerance = 1e-4f;  // Of an output's largest value. Integers must be equal.

alignas(16) uint8_t arena[INTERP_ARENA_BYTES];

$data
void Print(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  DebugLog(format, arguments);
  va_end(arguments);
}

// Prints each node's outputs as the node ends, before the arena reuses their place.
class TensorPrinter : public tflite::MicroProfilerInterface {
 public:
  void Start(const TfLiteContext* context) {
    context_ = context;
    node_ = depth_ = 0;
    PrintTensors(Graph()->inputs());
  }
  uint32_t BeginEvent(const char*) override { return ++depth_; }
  void EndEvent(uint32_t) override {
    if (--depth_ == 0 && context_) PrintTensors(Graph()->operators()->Get(node_++)->outputs());
  }

 private:
  static const tflite::SubGraph* Graph() { return tflite::GetModel(kModel)->subgraphs()->Get(0); }

  void PrintTensors(const flatbuffers::Vector<int32_t>* indices) const {
    if (indices == nullptr) return;
    for (const int index : *indices) {
      const TfLiteEvalTensor* tensor = context_->GetEvalTensor(context_, index);
      const bool is_state = Graph()->tensors()->Get(index)->is_variable();
      if (tensor->type == kTfLiteResource || is_state) continue;
      size_t bytes = 0;
      tflite::TfLiteEvalTensorByteLength(tensor, &bytes);
      Print("tensor %d:", index);
      for (size_t k = 0; k < bytes; ++k) {
        const char* digits = "0123456789ABCDEF";
        const uint8_t byte = tensor->data.uint8[k];
        const char text[] = {' ', digits[byte >> 4], digits[byte & 15], 0};
        Print("%s", text);
      }
      Print("\r\n");
    }
  }

  const TfLiteContext* context_ = nullptr;
  uint32_t node_ = 0, depth_ = 0;
};

class Interpreter : public tflite::MicroInterpreter {
 public:
  using MicroInterpreter::context;
  using MicroInterpreter::MicroInterpreter;
};

template <typename T>
bool Agrees(T found, T expected, float) {
  return found == expected;
}

inline bool Agrees(float found, float expected, float largest) {
  if (std::isnan(expected)) return std::isnan(found);
  return found == expected || std::fabs(found - expected) <= kTolerance * largest;
}

template <typename T, int N>
bool Check(Interpreter& interpreter, int step, int output, const T (&expected)[N]) {
  const T* found = reinterpret_cast<const T*>(interpreter.output(output)->data.data);
  float largest = 0;
  for (const T value : expected) {
    const float size = std::fabs(static_cast<float>(value));
    if (std::isfinite(size) && size > largest) largest = size;
  }
  int wrong = 0, first = 0;
  for (int k = N - 1; k >= 0; --k) {
    if (!Agrees(found[k], expected[k], largest)) ++wrong, first = k;
  }
  if (wrong) {
    Print("In run %d, %d of the %d values of result %d differ, the first at index %d\r\n", step,
          wrong, N, output, first);
  }
  return wrong == 0;
}

bool RunSteps(const tflite::MicroOpResolver& resolver, int begin, int end) {
  tflite::MicroAllocator* allocator = tflite::MicroAllocator::Create(arena, sizeof arena);
  tflite::MicroResourceVariables* resources =
      kResourceVariables ? tflite::MicroResourceVariables::Create(allocator, kResourceVariables)
                         : nullptr;
  TensorPrinter printer;
  Interpreter interpreter(tflite::GetModel(kModel), resolver, allocator, resources,
                          INTERP_PRINT_TENSORS ? &printer : nullptr);
  if (interpreter.AllocateTensors() != kTfLiteOk) return false;
  bool passed = true;
  for (int step = begin; step < end; ++step) {
    if (kResetBetweenSteps && interpreter.Reset() != kTfLiteOk) return false;
$feeding
    if (INTERP_PRINT_TENSORS) printer.Start(&interpreter.context());
    if (interpreter.Invoke() != kTfLiteOk) return false;
$checking
  }
  return passed;
}

const tflite::MicroOpResolver& NewResolver() {
$resolver
  return resolver;
}

}  // namespace

int RunModelTest() {
  static const tflite::MicroOpResolver& resolver = NewResolver();
  bool passed = true;
  for (int step = 0; step < kSteps; step += kStepsPerInterpreter) {
    passed &= RunSteps(resolver, step, step + kStepsPerInterpreter);
  }
  Print(passed ? "PASS\r\n" : "FAIL\r\n");
  return passed ? 0 : 1;
}

#ifndef INTERP_NO_MAIN
int main() {
  tflite::InitializeTarget();
  return RunModelTest();
}
#endif
