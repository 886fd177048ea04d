// Stands in for @grafana/runtime, which exists only inside Grafana.
export const config = { featureToggles: {} };
export const getDataSourceSrv = () => undefined;
