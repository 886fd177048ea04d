// Reads one request per line, and answers with what a panel would show.
import { createInterface } from "node:readline";

globalThis.window = globalThis;
globalThis.addEventListener = () => {};
globalThis.navigator ??= { languages: ["en-US"], language: "en-US", userAgent: "" };
const g = await import(process.env.GRAFANA_LIBRARIES);

const theme = g.createTheme();
const NAMED_COLOURS = ["green", "blue", "yellow", "orange", "red", "purple", "text"];
const hex = (colour) => g.colorManipulator.asHexString(colour).toLowerCase();
const colourNames = new Map(NAMED_COLOURS.map((name) => [hex(theme.visualization.getColorByName(name)), name]));
const fonts = [g.regularFont, g.mediumFont].map((bytes) => g.createFont(bytes));

// Grafana's application fills these two registries, so the list of known options is ours.
g.standardTransformersRegistry.setInit(() =>
  [g.standardTransformers.mergeTransformer, g.standardTransformers.organizeFieldsTransformer].map((each) => ({
    id: each.id,
    name: each.name,
    transformation: async () => each,
  })),
);
const notTime = (field) => field.type !== g.FieldType.time;
const STANDARD = ["unit", "decimals", "min", "max", "noValue", "color", "mappings", "thresholds", "links"];
const CUSTOM = ["width", "minWidth", "filterable", "inspect", "wrapHeaderText", "cellOptions"];
const option = (id, path, isCustom) => ({ id, name: id, path, isCustom, process: (x) => x, shouldApply: notTime });
const options = new g.FieldConfigOptionsRegistry(() => [
  ...STANDARD.map((path) => option(path, path, false)),
  ...CUSTOM.map((path) => option(`custom.${path}`, path, true)),
]);

function width(text, { medium = false } = {}) {
  const font = fonts[Number(medium)];
  const { fontSize, body } = theme.typography;
  const units = [...text].reduce((sum, letter) => sum + font.glyphForCodePoint(letter.codePointAt(0)).advanceWidth, 0);
  return Math.ceil((units / font.unitsPerEm + text.length * parseFloat(body.letterSpacing)) * fontSize);
}

// The data source's Go half is not on npm: one frame per series, and one with no fields for an empty answer.
function frames(target, result) {
  if (!result.length) return [{ refId: target.refId, fields: [], length: 0 }];
  return result.map(({ metric, value, values = [value] }) => {
    const legend = target.legendFormat?.replace(/\{\{(\w+)\}\}/g, (_, label) => metric[label] ?? "");
    return g.createDataFrame({
      refId: target.refId,
      fields: [
        { name: "Time", type: "time", values: values.map(([time]) => time * 1000) },
        {
          name: "Value",
          type: "number",
          labels: metric,
          config: legend ? { displayNameFromDS: legend } : {},
          values: values.map(([, number]) => Number(number)),
        },
      ],
    });
  });
}

// Nor is the template service. This follows Grafana's documentation of the variables that links can use.
function interpolator(variables, constants) {
  const parameters = (name) => variables[name].map((value) => `var-${name}=${encodeURIComponent(value)}`).join("&");
  return (text, scope) =>
    text.replace(/\$\{([\w.]+)(?::(\w+))?\}/g, (whole, name, format) => {
      if (name === "__url_time_range") return "from=now-1h&to=now";
      if (name === "__all_variables") return Object.keys(variables).map(parameters).join("&");
      if (name in variables && format === "queryparam") return parameters(name);
      if (name in constants && format === "raw") return constants[name];
      if (name !== "__value.raw") throw new Error(`unknown variable ${whole}`);
      const { field, rowIndex } = scope.__dataContext.value;
      return (format === "percentencode" ? encodeURIComponent : encodeURI)(field.values[rowIndex] ?? "");
    });
}

function shown(display, links = []) {
  const text = g.formattedValueToString(display);
  const colour = display.color && hex(display.color);
  return { text, colour: colourNames.get(colour) ?? colour, width: width(text), links: links.map((each) => each.href) };
}

function tile(panel, data, replaceVariables) {
  const { fieldConfig, options: { reduceOptions } } = panel;
  return g.getFieldDisplayValues({ data, fieldConfig, reduceOptions, replaceVariables, theme }).map((value) => ({
    name: value.display.title,
    ...shown(value.display, value.getLinks?.()),
  }));
}

function table(panel, data) {
  if (data.length > 1) throw new Error(`the table has ${data.length} frames`);
  const fields = data[0]?.fields ?? [];
  const heading = (field) => g.getFieldDisplayName(field, data[0], data);
  const rows = [...(fields[0]?.values.keys() ?? [])];
  for (const { displayName, desc } of rows.length ? [...panel.options.sortBy].reverse() : []) {
    const field = fields.find((each) => heading(each) === displayName);
    if (field) rows.sort((a, b) => (desc ? -1 : 1) * (field.values[a] - field.values[b]));
  }
  return fields.map((field) => ({
    heading: heading(field),
    wordWidths: heading(field).split(" ").map((word) => width(word, { medium: true })),
    custom: field.config.custom,
    // A missing label is an empty string, which the table shows like a missing value.
    cells: rows.map((row) =>
      shown(field.display(field.values[row] === "" ? null : field.values[row]), field.getLinks({ valueRowIndex: row })),
    ),
  }));
}

function lines(panel, data) {
  return data.flatMap((frame) =>
    frame.fields.filter(notTime).map((field) => ({
      name: g.getFieldDisplayName(field, frame, data).trim(),
      points: field.values.map((value) => shown(field.display(value))),
    })),
  );
}

async function render({ panel, results, variables, constants }) {
  // Grafana silently skips transformations and options that it does not know.
  for (const { id } of panel.transformations ?? []) g.standardTransformersRegistry.get(id);
  for (const { id } of panel.fieldConfig.overrides.flatMap((each) => each.properties)) options.get(id);
  const { targets, fieldConfig } = panel;
  const response = { data: targets.flatMap((target, index) => frames(target, results[index])) };
  const answered = g.transformV2(response, { targets, app: "dashboard" }, {}).data;
  const transformed = await g.lastValueFrom(g.transformDataFrame(panel.transformations ?? [], answered));
  const replaceVariables = interpolator(variables, constants);
  const data = g.applyFieldOverrides({ data: transformed, fieldConfig, replaceVariables, theme, fieldConfigRegistry: options });
  return ({ stat: tile, table }[panel.type] ?? lines)(panel, data, replaceVariables);
}

const commands = {
  render,
  escape: (values) => g.interpolateQueryExpr(values, { multi: true, includeAll: true }),
  width: ({ text, medium }) => width(text, { medium }),
};
for await (const line of createInterface({ input: process.stdin })) {
  const [command, argument] = JSON.parse(line);
  try {
    console.log(JSON.stringify({ result: await commands[command](argument) }));
  } catch (error) {
    console.log(JSON.stringify({ error: error.stack }));
  }
}
