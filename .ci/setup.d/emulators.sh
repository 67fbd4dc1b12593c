# Other x86 CPUs, and an Arm Python with NumPy and ml_dtypes.
arm_tools="$VARIFORM_TOOLS/arm"

if ! command -v qemu-aarch64 >/dev/null || [ ! -e /usr/aarch64-linux-gnu/lib/libstdc++.so.6 ]; then
    apt_get install qemu-user libc6-arm64-cross libstdc++6-arm64-cross
fi

if [ ! -e "$arm_tools/python/bin/python3.11" ]; then
    conda_create -p "$arm_tools/python" --platform linux-aarch64 python=3.11
fi

if [ ! -e "$arm_tools/site/ml_dtypes/__init__.py" ]; then
    python -m pip install -q --upgrade --target "$arm_tools/site" --only-binary=:all: \
        --python-version 3.11 \
        --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 numpy ml_dtypes
fi
