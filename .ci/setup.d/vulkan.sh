# Three software Vulkan devices with different features, and Khronos's validators.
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

# The layer's own manifest names its library without a folder.
mkdir -p "$vulkan_tools/layers"
sed "s|\"libVkLayer|\"$vulkan_tools/conda/lib/libVkLayer|" \
    "$vulkan_tools/conda/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json" \
    > "$vulkan_tools/layers/validation.json"
