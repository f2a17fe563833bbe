// The entry point of a fuzz program, which defines fuzz(). An InputError is a right answer to any input.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include "core/error.hpp"
#include "driver.hpp"

// Mostly in [low, high], so that inputs get past the checks, and now and then anything.
template <class T>
T number(FuzzedDataProvider& input, int64_t low, int64_t high) {
  if (input.ConsumeIntegral<uint8_t>() == 255) return input.ConsumeIntegral<T>();
  return static_cast<T>(input.ConsumeIntegralInRange(low, high));
}

void fuzz(FuzzedDataProvider& input);

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  try {
    fuzz(input);
  } catch (const tokexp::InputError&) {
  }
  return 0;
}
