# C and C++ compilers, one of them for Arm, and CMake, for the tests of the C library.
if ! command -v g++ >/dev/null || ! command -v aarch64-linux-gnu-gcc >/dev/null ||
    ! command -v cmake >/dev/null; then
    apt_get install g++ cmake gcc-aarch64-linux-gnu libc6-dev-arm64-cross
fi
