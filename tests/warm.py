"""What the server that forks the tests' commands does once, so that each command need not.

hydra takes most of a short fairseq command. These changes only skip copies and repeated work.
"""

import copy
import functools
import gc
import importlib
import sys
from types import SimpleNamespace

_LIBRARIES = """fairseq torch._dynamo sacrebleu sacremoses onnx onnxruntime xopen ctranslate2
    transformers.models.t5.modeling_t5 transformers.models.auto.modeling_auto
    transformers.models.auto.tokenization_auto fairseq_natlev fairseq_cli.train
    fairseq_cli.generate fairseq_natlev.cli.stream fairseq_natlev.recipes.running"""
_PLAIN = {int, float, bool, type(None), dict, list}


def _import_libraries():
    for name in _LIBRARIES.split():
        try:
            importlib.import_module(name)
        except ImportError:  # a GPU node lacks some
            continue


def _copy_settings_quickly():
    """omegaconf copies the whole tree for each setting."""
    import omegaconf

    def without_the_parent(node):
        parent = node._get_parent()  # the caller replaces it at once
        return copy.deepcopy(node, {id(parent): parent})

    def copy_value(node, memo):
        own = object.__new__(type(node))
        metadata = object.__new__(type(node._metadata))
        vars(metadata).update(vars(node._metadata), flags=dict(node._metadata.flags))
        parent = copy.deepcopy(node._get_parent(), memo)
        vars(own).update(vars(node), _metadata=metadata, _parent=parent)
        return own

    omegaconf.basecontainer.copy = SimpleNamespace(deepcopy=without_the_parent)
    for name in ("StringNode", "IntegerNode", "FloatNode", "BooleanNode"):
        getattr(omegaconf, name).__deepcopy__ = copy_value


def _merge_in_place():
    """hydra copies all settings for each group that it adds, and then drops the original."""
    from hydra._internal import config_loader_impl
    from omegaconf import OmegaConf, flag_override

    class InPlace(OmegaConf):
        @staticmethod
        def merge(target, *others):
            if not (OmegaConf.is_dict(target) and "common" in target):  # it may be used again
                return OmegaConf.merge(target, *others)
            with flag_override(target, "readonly", False):
                target.merge_with(*others)
            return target

    config_loader_impl.OmegaConf = InPlace


def _tell_plain_values_quickly():
    """omegaconf builds a pattern and a function whenever it looks at a value."""
    from omegaconf import Node, _utils

    slow = _utils.get_value_kind

    def get_value_kind(value, return_match_list=False):
        plain = value._value() if isinstance(value, Node) else value
        is_text = type(plain) is str and "$" not in plain and "?" not in plain
        if not return_match_list and (is_text or type(plain) in _PLAIN):
            return _utils.ValueKind.VALUE
        return slow(value, return_match_list)

    for name, module in sys.modules.items():
        if name.startswith("omegaconf") and hasattr(module, "get_value_kind"):
            module.get_value_kind = get_value_kind


def _parse_usual_overrides():
    """fairseq gives hydra every flag as text, and most have their default in every command."""
    from fairseq import options
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf
    from hydra.core.override_parser.overrides_parser import OverridesParser

    parse = functools.cache(OverridesParser.create().parse_rule)
    OverridesParser.parse_rule = lambda _, text, rule: copy.copy(parse(text, rule))
    flags = "data --task natlev_levenshtein --arch natlev_levenshtein_tiny"
    parsed = options.parse_args_and_arch(options.get_training_parser(), flags.split())
    convert_namespace_to_omegaconf(parsed)


gc.disable()
_import_libraries()
_copy_settings_quickly()
_merge_in_place()
_tell_plain_values_quickly()
_parse_usual_overrides()
gc.freeze()  # or each collection in a command would walk, and so copy, all of torch
gc.enable()
