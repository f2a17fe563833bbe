#pragma once

namespace tokexp {

const char* compiler_name();

}  // namespace tokexp
