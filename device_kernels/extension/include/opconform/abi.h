// The C ABI. A library exports opconform_abi_version() and opconform_ops(), which gives the first op of a list.
#pragma once

#include <stdint.h>

#define OPCONFORM_ABI_VERSION 1

// DLPack's DLTensor, field for field. It has its own name so that dlpack.h may be included too.
typedef struct {
  void* data;
  int32_t device_type, device_id;
  int32_t ndim;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} OpconformTensor;

// An argument: one item, a list of them, or None if count < 0. An item is a tensor, an int64_t (for bool and int too),
// a double, or for a string an OpconformValue of chars.
typedef struct {
  const void* items;
  int64_t count;
} OpconformValue;

enum { OPCONFORM_INVALID, OPCONFORM_WRONG_DTYPE, OPCONFORM_UNSUPPORTED, OPCONFORM_FAILED };

typedef struct {
  const OpconformValue* arguments;
  OpconformTensor* tensors;  // those of all the arguments, inputs first
  const int64_t* bytes;      // for each of them, how much memory follows `data`, guard bands included
  int32_t input_count, tensor_count;
  void* host;
  void (*add_output)(void* host, const OpconformTensor* spec);
  void (*fail)(void* host, int32_t kind, const char* message);
} OpconformCall;

typedef struct {
  const char* parameters;  // their types, as in "Input, list[int64], Output"; null if the op lacks this function
  void (*run)(void (*function)(void), OpconformCall* call);
  void (*function)(void);
} OpconformFunction;

typedef struct OpconformOp {
  const char *signature, *target;
  uint32_t dtypes, strided;
  OpconformFunction forward, backward, infer;
  const struct OpconformOp* next;
} OpconformOp;
