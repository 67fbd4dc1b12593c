# Wine, a C compiler for Windows, and a Windows Python with what Variform depends on.
wine_tools="$VARIFORM_TOOLS/wine"

if [ ! -e "$wine_tools/python/python.exe" ]; then
    conda_create -p "$wine_tools/python" --platform win-64 python=3.11
fi

# pip judges a dependency's condition by this system, so it would leave out colorama.
wine_packages="$(python -c 'import tomllib
project = tomllib.load(open("pyproject.toml", "rb"))["project"]
print(*project["dependencies"], "colorama", "onnxruntime", "platformdirs", "pytest", sep="\n")')"
if [ "$wine_packages" != "$(cat "$wine_tools/site/packages.txt" 2>/dev/null)" ]; then
    python -m pip install -q --disable-pip-version-check --upgrade --target "$wine_tools/site" \
        --only-binary=:all: --python-version 3.11 --platform win_amd64 -r <(echo "$wine_packages")
    echo "$wine_packages" > "$wine_tools/site/packages.txt"
fi

if [ ! -e /usr/lib/wine/wine64 ] || ! command -v x86_64-w64-mingw32-gcc >/dev/null; then
    apt_get install wine64 gcc-mingw-w64-x86-64-win32
fi

# Extensions that are written in Rust import this library, which Wine 8 lacks.
if [ ! -e "$wine_tools/python/bcryptprimitives.dll" ]; then
    x86_64-w64-mingw32-gcc -shared -x c - -o "$wine_tools/python/bcryptprimitives.dll" <<'END'
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL ProcessPrng(void *data, SIZE_T size) { return RtlGenRandom(data, size); }
END
fi

# Python needs Windows 8.1 or later, and a new prefix says that it is Windows 7.
if ! grep -qs '"ProductName"=".*Windows 10' "$wine_tools/prefix/system.reg"; then
    export WINEPREFIX="$wine_tools/prefix" WINEDEBUG=-all WINEDLLOVERRIDES="mscoree=;mshtml="
    export WINESERVER=/usr/lib/wine/wineserver64
    /usr/lib/wine/wine64 winecfg -v win10 2>/dev/null
    "$WINESERVER" --wait
fi
