// `make programs` bundles this with the packages that it names, for render.mjs to load.
export * from "@grafana/data";
export { transformV2 } from "./package/dist/esm/result_transformer.mjs";
export { interpolateQueryExpr } from "./package/dist/esm/escaping.mjs";
export { create as createFont } from "fontkit";
export { default as regularFont } from "@fontsource/inter/files/inter-latin-400-normal.woff2";
export { default as mediumFont } from "@fontsource/inter/files/inter-latin-500-normal.woff2";
export { lastValueFrom } from "rxjs";
