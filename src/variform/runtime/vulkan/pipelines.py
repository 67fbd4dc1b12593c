"""Turning a variant's SPIR-V into pipelines, when they are first needed."""

import ctypes
import threading
from typing import Any
from weakref import WeakValueDictionary

from variform.runtime.driver import Code
from variform.runtime.vulkan import abi
from variform.runtime.vulkan import api as vk
from variform.runtime.vulkan.connection import Connection
from variform.runtime.vulkan.float_controls import with_float_controls
from variform.runtime.vulkan.pipeline_store import PipelineStore
from variform.runtime.vulkan.structures import Struct, handles


class Pipeline:
    def __init__(
        self,
        connection: Connection,
        store: PipelineStore,
        spirv: bytes,
        descriptors: int,
        subgroup_size: int,
    ) -> None:
        """A `subgroup_size` other than 0 asks for full subgroups of that size."""
        api, hardware = connection.api, connection.hardware
        bindings = [
            vk.DescriptorSetLayoutBinding(
                binding=binding,
                descriptorType=vk.DESCRIPTOR_TYPE_STORAGE_BUFFER,
                descriptorCount=1,
                stageFlags=vk.SHADER_STAGE_COMPUTE_BIT,
            )
            for binding in range(descriptors)
        ]
        self.set_layout = connection.create(
            self,
            api.vkCreateDescriptorSetLayout,
            api.vkDestroyDescriptorSetLayout,
            vk.DescriptorSetLayoutCreateInfo(bindingCount=descriptors, pBindings=bindings),
        )
        layout = vk.PipelineLayoutCreateInfo(
            setLayoutCount=1,
            pSetLayouts=handles(self.set_layout),
            pushConstantRangeCount=1,
            pPushConstantRanges=vk.PushConstantRange(
                stageFlags=vk.SHADER_STAGE_COMPUTE_BIT, size=4 * abi.PUSH_CONSTANT_WORDS
            ),
        )
        self.layout = connection.create(
            self, api.vkCreatePipelineLayout, api.vkDestroyPipelineLayout, layout
        )
        modes = hardware.preserving_widths, hardware.subnormal_widths
        spirv = with_float_controls(spirv, *modes, hardware.rounding_widths * bool(subgroup_size))
        words = (ctypes.c_uint32 * (len(spirv) // 4)).from_buffer_copy(spirv)
        module = vk.ShaderModuleCreateInfo(codeSize=len(spirv), pCode=words)
        required = vk.PipelineShaderStageRequiredSubgroupSizeCreateInfo(
            requiredSubgroupSize=subgroup_size
        )
        stage = vk.PipelineShaderStageCreateInfo(
            pNext=required if subgroup_size in hardware.requirable_subgroups else None,
            flags=vk.PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT * bool(subgroup_size),
            stage=vk.SHADER_STAGE_COMPUTE_BIT,
            module=connection.create(
                self, api.vkCreateShaderModule, api.vkDestroyShaderModule, module
            ),
            pName=ctypes.create_string_buffer(abi.ENTRY_POINT.encode()),
        )

        def create_pipeline(device: Any, info: Struct, allocator: None, result: Any) -> None:
            api.vkCreateComputePipelines(device, store.handle, 1, info, allocator, result)
            store.has_news = True

        info = vk.ComputePipelineCreateInfo(stage=stage, layout=self.layout)
        self.handle = connection.create(self, create_pipeline, api.vkDestroyPipeline, info)


class PipelineCache:
    """Shares a device's pipelines among the modules that have the same kernel."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.store = connection, PipelineStore(connection)
        self._pipelines: WeakValueDictionary[tuple[bytes, int, int], Pipeline]
        self._pipelines = WeakValueDictionary()
        self._lock = threading.Lock()

    def get(self, spirv: bytes, descriptors: int, subgroup_size: int) -> Pipeline:
        key = (spirv, descriptors, subgroup_size)
        with self._lock:
            found = self._pipelines.get(key)
        # Drivers compile here, which other threads needn't wait for.
        pipeline = found or Pipeline(self.connection, self.store, *key)
        with self._lock:
            return self._pipelines.setdefault(key, pipeline)


class VulkanExecutable:
    def __init__(self, code: Code, cache: PipelineCache) -> None:
        self.exports = [abi.Export(**export) for export in code.exports]
        self._data = code.data
        self._cache = cache
        self._usual_subgroup = cache.connection.hardware.subgroup_size
        self._pipelines: dict[tuple[int, bool], Pipeline] = {}

    def pipeline(self, ordinal: int, addressed: bool) -> Pipeline:
        if (ordinal, addressed) not in self._pipelines:
            export = self.exports[ordinal]
            code = export.addressed_code if addressed else export.code
            assert code is not None
            descriptors = 1 if addressed else len(export.writes) + export.has_parameter_block
            self._pipelines[ordinal, addressed] = self._cache.get(
                bytes(self._data[slice(*code)]),
                descriptors,
                export.subgroup_size or self._usual_subgroup * export.needs_full_subgroups,
            )
        return self._pipelines[ordinal, addressed]
