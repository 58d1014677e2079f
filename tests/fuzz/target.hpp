#pragma once

#include <cstddef>
#include <string_view>

namespace berth::fuzz {

/// Each target defines this. It must return for every input.
void try_input(std::string_view input);

/// Aborts, naming the property, unless it holds.
void require(bool holds, const char* property);

/// What the process has allocated and not freed.
std::size_t heap_bytes();

}  // namespace berth::fuzz
