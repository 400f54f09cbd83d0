show("verdict", verdictView);
show("map", mapView);
show("waits", waitsView);
show("stacks", stacksView);
show("timeline", timelineView);
show("steps", stepsView);
show("operations", operationsView);
show("logs", logsView);
show("differences", differencesView);

document.getElementById("filter").addEventListener("input", ({ target }) => selectByText(target.value));
selectByText("");
