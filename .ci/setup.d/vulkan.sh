# Three software Vulkan devices with different features, AMD's compiler, and Khronos's validators.
vulkan_tools="$VARIFORM_TOOLS/vulkan"
mkdir -p "$vulkan_tools"

if [ ! -e /usr/share/vulkan/icd.d/lvp_icd.x86_64.json ] || ! ldconfig -p | grep -q libvulkan.so.1; then
    apt_get install libvulkan1 mesa-vulkan-drivers
fi

# Debian ships SwiftShader only inside Chromium, of which nothing else is needed.
if [ ! -e "$vulkan_tools/swiftshader/vk_swiftshader_icd.json" ]; then
    unpacked="$(mktemp -d)"
    (cd "$unpacked"; apt_get download chromium-common; dpkg-deb -x ./*.deb .)
    mkdir -p "$vulkan_tools/swiftshader"
    cp "$unpacked"/usr/lib/chromium/{libvk_swiftshader.so,vk_swiftshader_icd.json} \
        "$vulkan_tools/swiftshader"
    rm -rf "$unpacked"
fi

# Debian's lavapipe and spirv-val are too old for cooperative matrices.
if [ ! -e "$vulkan_tools/conda/bin/spirv-val" ]; then
    conda_create -p "$vulkan_tools/conda" \
        mesa-lavapipe spirv-headers spirv-tools vulkan-validation-layers
fi

# Debian 12's RADV has no cooperative matrices, and its backport has. Nothing is installed.
if [ ! -e "$vulkan_tools/radv/icd.json" ] && grep -q bookworm /etc/os-release; then
    unpacked="$(mktemp -d)"
    # shellcheck disable=SC2016
    mirror="$(apt_get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | sed -n 1p)"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror" \
        bookworm-backports main > "$unpacked/sources.list"
    apart=(-qq -o "Dir::Etc::SourceList=$unpacked/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$unpacked/lists" -o "Dir::Cache=$unpacked")
    (cd "$unpacked"; mkdir -p lists/partial; apt-get "${apart[@]}" update
        apt-get "${apart[@]}" download {mesa-vulkan-drivers,libdrm2,libdrm-amdgpu1}/bookworm-backports
        for package in ./*.deb; do dpkg-deb -x "$package" .; done)
    mkdir -p "$vulkan_tools/radv"
    cp -P "$unpacked"/usr/lib/*/{libvulkan_radeon.so,libdrm*} "$vulkan_tools/radv"
    cp "$unpacked"/usr/share/vulkan/icd.d/radeon_icd*.json "$vulkan_tools/radv/icd.json"
    rm -rf "$unpacked"
fi

# The layer's own manifest names its library without a folder.
mkdir -p "$vulkan_tools/layers"
sed "s|\"libVkLayer|\"$vulkan_tools/conda/lib/libVkLayer|" \
    "$vulkan_tools/conda/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json" \
    > "$vulkan_tools/layers/validation.json"
