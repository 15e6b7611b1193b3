// Brings a call's tensors to where its kernel runs.
#pragma once

#include <utility>
#include <vector>

#include "errors.h"
#include "target.h"

namespace opconform {
namespace {  // it differs by target, and one library may hold files of two

#ifdef OPCONFORM_GPU
// Gives the device a copy of each tensor that is on the host. The emulator reads inputs where they are, read-only.
class OnTarget {
  OpconformCall& call;
  std::vector<void*> originals;

  static void check(OPCONFORM_GPU(Error_t) status) {
    if (status == OPCONFORM_GPU(Success)) return;
    Error error(OPCONFORM_FAILED, OPCONFORM_GPU(GetErrorString)(status));
    (void)OPCONFORM_GPU(GetLastError)();
    throw error;
  }

 public:
  explicit OnTarget(OpconformCall& call) : call(call), originals(call.tensor_count) {}

  void enter() {
    (void)OPCONFORM_GPU(GetLastError)();
    for (int index = 0; index < call.tensor_count; ++index) {
      OpconformTensor& tensor = call.tensors[index];
#ifdef __CUDA_EMULATOR__
      if (index < call.input_count) cudaHostRegister(tensor.data, call.bytes[index], cudaHostRegisterReadOnly);
      if (index < call.input_count) continue;
#else
      if (tensor.device_type != 1) check(OPCONFORM_GPU(SetDevice)(tensor.device_id));
#endif
      if (tensor.device_type != 1 || !call.bytes[index]) continue;
      void* copy;
      check(OPCONFORM_GPU(Malloc)(&copy, call.bytes[index]));
      originals[index] = std::exchange(tensor.data, copy);
      check(OPCONFORM_GPU(Memcpy)(copy, originals[index], call.bytes[index], OPCONFORM_GPU(MemcpyHostToDevice)));
    }
  }

  void leave() {
    check(OPCONFORM_GPU(GetLastError)());
    check(OPCONFORM_GPU(DeviceSynchronize)());
    for (int index = call.input_count; index < call.tensor_count; ++index) {
      void *original = originals[index], *copy = call.tensors[index].data;
      if (original) check(OPCONFORM_GPU(Memcpy)(original, copy, call.bytes[index], OPCONFORM_GPU(MemcpyDeviceToHost)));
    }
  }

  ~OnTarget() {
    for (int index = 0; index < call.tensor_count; ++index) {
      if (originals[index]) (void)OPCONFORM_GPU(Free)(call.tensors[index].data);
#ifdef __CUDA_EMULATOR__
      if (index < call.input_count) cudaHostUnregister(call.tensors[index].data);
#endif
    }
  }
};
#else
struct OnTarget {
  explicit OnTarget(OpconformCall&) {}
  void enter() {}
  void leave() {}
};
#endif

}  // namespace
}  // namespace opconform
