"""Holds answers against the OpenAPI description: nothing may be missing, and nothing more there."""

import re
from datetime import datetime

METHODS = ("get", "post", "put", "patch", "delete")
TYPES = {
    "null": [type(None)],
    "boolean": [bool],
    "integer": [int],
    "number": [int, float],
    "string": [str],
    "array": [list],
    "object": [dict],
}


class Description:
    def __init__(self, document):
        self.document = document
        self.operations = {
            (method.upper(), path): item[method]
            for path, item in document["paths"].items()
            for method in METHODS
            if method in item
        }

    def resolve(self, part):
        if "$ref" in part:
            target = self.document
            for key in part["$ref"].split("/")[1:]:
                target = target[key]
            return self.resolve(target)
        if "allOf" in part:
            members = [self.resolve(member)["properties"] for member in part["allOf"]]
            return {"type": "object", "properties": {k: v for m in members for k, v in m.items()}}
        return part

    def query_parameters(self, route):
        described = map(self.resolve, self.operations[route].get("parameters", []))
        return {one["name"]: one["schema"] for one in described if one["in"] == "query"}

    def check_answer(self, method, path, answer):
        responses = next(
            (
                operation["responses"]
                for (known, pattern), operation in self.operations.items()
                if known == method and re.fullmatch(re.sub(r"{\w+}", "[^/]+", pattern), path)
            ),
            {"default": {"$ref": "#/components/responses/Failure"}},
        )
        response = self.resolve(
            responses["default" if answer.status >= 400 else str(answer.status)]
        )
        if "content" not in response:
            assert not answer.body
            return
        media = answer.headers.get_content_type()
        value = answer.json if media == "application/json" else answer.text
        self.check(response["content"][media]["schema"], value, f"{method} {path}")

    def check(self, schema, value, place):
        schema = self.resolve(schema)
        if "enum" in schema:
            assert value in schema["enum"], f"{place} is {value!r}"
            return
        names = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        assert any(type(value) in TYPES[name] for name in names), f"{place} is {value!r}"
        if isinstance(value, str) and schema.get("format") == "date-time":
            datetime.strptime(value, "%Y-%m-%dT%H:%M:%S.%fZ")
        if isinstance(value, list):
            for index, item in enumerate(value):
                self.check(schema["items"], item, f"{place}[{index}]")
        if isinstance(value, dict):
            listed = schema.get("properties", {})
            others = schema.get("additionalProperties", not listed)
            assert listed.keys() <= value.keys(), f"{place} lacks {listed.keys() - value.keys()}"
            for key, item in value.items():
                assert key in listed or others, f"{place} has the undescribed {key}"
                if key in listed or others is not True:
                    self.check(listed.get(key, others), item, f"{place}.{key}")
